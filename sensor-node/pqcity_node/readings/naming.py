"""Gives each value of an entry its series, and reads the numbers that it has as text."""

import re
import unicodedata

from pqcity_core.protocol.limits import MAX_LABEL

from . import numbers
from .entry import Entry, Value
from .paths import look_up
from .rule import PLACEHOLDER, FieldRule
from .unusable import Unusable


def device_of(rule: FieldRule, entry: Entry, topic: str = "") -> str:
    def fill(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name == "topic":
            return topic
        level = None
        if number := re.fullmatch(r"([0-9]{1,2})(\+?)", name):  # {2}, or {2+} for all from there
            level = "/".join(topic.split("/")[int(number[1]) - 1 :][: None if number[2] else 1])
        if part := level or look_up(entry.scopes, name):
            return part
        raise Unusable(f"it has nothing for {{{name}}}")

    return PLACEHOLDER.sub(fill, rule.device)


def series_of(*parts: str, otherwise: str = "") -> str:
    series = "/".join(filter(None, parts)) or otherwise
    if not 0 < len(series) <= MAX_LABEL or "\0" in series:
        raise Unusable(f"a series needs a name of 1 to {MAX_LABEL} characters")
    return series


def read_value(value: Value, all_text: bool, decimal: numbers.Decimals) -> Value | None:
    """None if it says that there is no value. Raises `Ambiguous`.

    A unit that is written with the number outranks one from a title or another field.
    """
    result, unit = value.result, None
    if isinstance(result, str):
        read = numbers.value_of if all_text else numbers.value_in_string
        result, unit = read(result, decimal(result))
        if result is None:
            return None
    if not unit or (value.unit and _spelling(unit) == _spelling(value.unit)):
        unit = value.unit
    return Value(value.field, result, unit and unit[:MAX_LABEL], value.property or value.field)


def _spelling(unit: str) -> str:
    """The same for "Deg C", "°C" and "C", for "%RH" and "%", and for "µg/m³" and "ug/m3"."""
    bare = re.sub(r"(?i:deg(?:rees?)?|(?<=%) ?rh)|[°º^ ]|^\*", "", unit.replace("℃", "C"))
    return unicodedata.normalize("NFKC", bare).replace("μ", "u")
