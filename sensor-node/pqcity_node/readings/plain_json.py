"""JSON as firmware prints it, and bare values such as 21.5 or ON."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from msgspec import DecodeError, Raw, json

from pqcity_core.observation import too_deep
from pqcity_core.protocol.limits import MAX_LABEL, MAX_NESTING

from .entry import MAX_VALUES, Entry
from .reading import NOT_A_NUMBER
from .rule import MappingRule
from .unusable import Unusable

MAX_SPLIT_ARRAY = 100  # a longer array of plain values is a waveform, and stays one value
_decode = json.Decoder(float_hook=lambda digits: Raw(digits.encode())).decode
_SLIP = re.compile(
    rf'"(?:[^"\\]|\\.)*+"?|(?P<nan>{NOT_A_NUMBER})|(?P<whole>:\s*+-?\d++),(?=\d++\s*+[,}}])'
)


def parse(text: str) -> Any:
    """Numbers with a fraction come as `Raw`, to keep their digits. `nan` comes as text."""
    if too_deep(text.encode()):
        raise Unusable(f"it is nested over {MAX_NESTING} deep")
    with suppress(DecodeError):
        return _decode(text)
    try:
        return _decode(_SLIP.sub(_mend, text))
    except DecodeError as error:
        raise Unusable(f"it is not JSON: {error}") from None


def entries(rule: MappingRule, text: str) -> Iterator[Entry]:
    try:
        message = parse(text)
    except Unusable:
        if rule.fields or rule.each or rule.key or text.startswith(("{", "[")):
            raise
        if "\ufffd" in text or not "".join(text.split()).isprintable():
            raise Unusable("it is neither JSON nor UTF-8 text") from None
        message = text
    whole = json.encode(message).decode()
    for item in _items(rule, message):
        scopes = (item, message)
        own_time = find(item, rule.time) is not None
        yield Entry(
            list(islice(_item_values(rule, item), MAX_VALUES + 1)),
            json.encode(item).decode() if own_time else whole,
            time=look_up(scopes, rule.time),
            id=look_up(scopes, rule.id),
            unit=look_up(scopes, rule.unit) or None,
            scopes=scopes,
        )


def find(value: Any, path: str | None) -> Any:
    """None if there is nothing. A key may itself hold dots, as `pm2.5` does."""
    if not path or not isinstance(value, dict | list):
        return None
    steps = dotted(path).split(".")
    if isinstance(value, dict) and path in value:
        return value[path]
    for count in range(len(steps), 0, -1):
        key, rest = ".".join(steps[:count]), ".".join(steps[count:])
        if isinstance(value, dict):
            inner = value.get(key)
        else:
            inner = value[int(key)] if key.isdecimal() and int(key) < len(value) else None
        if (found := find(inner, rest) if rest else inner) is not None:
            return found
    return None


def look_up(scopes: tuple[Any, ...], path: str | None) -> str:
    """A string's content or a number as written, from the first scope that has one."""
    return next(filter(None, (text_of(find(scope, path)) for scope in scopes)), "")


def text_of(value: Any) -> str:
    """Empty unless it is text or a number. Text is cut just past the longest name."""
    if isinstance(value, Raw):
        return bytes(value).decode() if len(value) <= MAX_LABEL else ""
    if isinstance(value, int):
        return json.encode(value).decode()[: MAX_LABEL + 1]
    return value[: MAX_LABEL + 1] if isinstance(value, str) else ""


def dotted(path: str) -> str:
    return re.sub(r"\[(\d+)\]", r".\1", path).removeprefix(".")


def is_wanted(rule: MappingRule, field: str) -> bool:
    return not rule.fields or any(
        field in (path, dotted(path)) or ("*" in path and fnmatchcase(field, dotted(path)))
        for path in rule.fields
    )


def _mend(slip: re.Match[str]) -> str:
    if slip["nan"]:
        return '"nan"'
    return slip["whole"] + "." if slip["whole"] else slip[0]


def _items(rule: MappingRule, message: Any) -> list[Any]:
    if rule.each and rule.each != ".":
        found = find(message, rule.each)
        if found is None and not rule.optional:
            raise Unusable(f"it has no list at {rule.each!r}")
        return found if isinstance(found, list) else [found] * (found is not None)
    timed_items = rule.time and find(message, rule.time) is None
    if isinstance(message, list) and (rule.each or rule.key or rule.value or timed_items):
        return message if all(isinstance(item, dict) for item in message) else [message]
    return [message]


def _item_values(rule: MappingRule, item: Any) -> Iterator[tuple[str, Any]]:
    if rule.key or rule.value:
        name, value = text_of(find(item, rule.key)), find(item, rule.value or "value")
        if value is not None and (name or not rule.key):
            yield from _walk(rule, name or rule.value or "", value, False)
        return
    reserved = {dotted(path) for path in (rule.time, rule.id, rule.unit) if path}
    yield from (pair for pair in _walk(rule, "", item, False) if pair[0] not in reserved)


def _walk(rule: MappingRule, path: str, value: Any, wanted: bool) -> Iterator[tuple[str, Any]]:
    """Each plain value at or under a wanted path."""
    wanted = wanted or is_wanted(rule, path)
    if isinstance(value, dict):
        inner: Any = value.items()
    elif isinstance(value, list) and (len(value) <= MAX_SPLIT_ARRAY or isinstance(value[0], dict)):
        inner = enumerate(value)
    else:
        yield from [(path, value)] * wanted
        return
    if len(path) > MAX_LABEL:
        yield from [(path, None)] * wanted  # the mapping refuses so long a name
        return
    for key, one in inner:
        yield from _walk(rule, f"{path}.{key}" if path else str(key), one, wanted)
