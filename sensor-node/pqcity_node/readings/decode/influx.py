"""InfluxDB's line protocol. A field is called MEASUREMENT,TAG=VALUE.FIELD, with its tags sorted."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, json

from pqcity_core.protocol.limits import MAX_LABEL

from ..entry import Entry, Value
from ..paths import is_wanted
from ..redaction import without_secrets
from ..rule import MappingRule
from ..unusable import Unusable

_KEY = r"(?:[^ ,=\\]|\\.)++"
_VALUE = r'"(?:[^"\\]|\\.)*+"|[^ ,"]++(?:,[0-9]++(?=[ ,]|$))?'  # with a decimal comma, if any
_LINE = re.compile(
    rf"(?P<measurement>(?:[^ ,\\]|\\.)++)(?P<tags>(?:,{_KEY}={_KEY})*+) ++"
    rf"(?P<fields>{_KEY}=(?:{_VALUE})(?:,{_KEY}=(?:{_VALUE}))*+)(?: ++(?P<time>-?[0-9]++))?"
)
_TAG = re.compile(rf",({_KEY})=({_KEY})")
_FIELD = re.compile(rf"({_KEY})=({_VALUE}),?")
_NUMBER = re.compile(r"([-+]?)0*([0-9]*)(?:[.,]([0-9]*))?([eE][-+]?[0-9]+)?[iu]?")
_BOOLEANS = {"t": True, "true": True, "f": False, "false": False}


def entries(rule: MappingRule, text: str) -> Iterator[Entry | Unusable]:
    """A line that cannot be read costs only itself."""
    for line in map(str.strip, text.split("\n")):
        if not line or line.startswith("#"):
            continue
        if not (parts := _LINE.fullmatch(line)):
            yield Unusable("it is not line protocol, such as `air,site=north no2=31.5`", line)
            continue
        written = (
            {_unescape(key): _unescape(value) for key, value in _TAG.findall(parts["tags"])},
            {_unescape(key): _value(value) for key, value in _FIELD.findall(parts["fields"])},
        )
        tags, fields = (without_secrets(part, rule.named()) for part in written)
        point = ",".join([_unescape(parts["measurement"]), *map("=".join, sorted(tags.items()))])
        values = []
        for key, value in fields.items():
            field = f"{point[: MAX_LABEL + 1]}.{key}"
            if is_wanted(rule, field) or is_wanted(rule, key):
                values.append(Value(field, value))
        if (tags, fields) != written:
            line = json.encode([point, fields, parts["time"]]).decode()
        yield Entry(values, line, time=parts["time"] or "", scopes=(tags,))


def _unescape(text: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", text)


def _value(written: str) -> Any:
    if written.startswith('"'):
        return re.sub(r'\\(["\\])', r"\1", written[1:-1])
    if len(written) < 400 and re.search("[0-9]", written) and (parts := _NUMBER.fullmatch(written)):
        sign, whole, fraction, exponent = parts.groups("")
        digits = sign.strip("+") + (whole or "0") + (fraction and "." + fraction) + exponent
        return Raw(digits.encode())
    return _BOOLEANS.get(written.lower(), written)
