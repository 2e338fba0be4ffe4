"""A plain MQTT message as observations: one for each field that a subscription names."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Raw, json

from pqcity_core.observation import parse_time, too_deep
from pqcity_core.protocol.limits import MAX_LABEL
from pqcity_core.protocol.records import Kind, Record, SeriesInfo
from pqcity_node.capture import Item
from pqcity_node.sources.sensorthings.jsontext import (
    UNREADABLE,
    Malformed,
    Value,
    members,
    opener,
    text_of,
)
from pqcity_node.sources.sensorthings.series import series_items

from . import stamp
from .config import Subscription

MAX_MESSAGE_BYTES = 256_000
MAX_FIELDS = 1_000


def readings(
    rule: Subscription, topic: str, payload: bytes, retained: bool, clock: Callable[[], str]
) -> list[Item]:
    """With each series' metadata. Raises `Malformed`."""
    message = _parse(payload, plain=not rule.fields)
    time, id = _time(_find(message, rule.time)), text_of(_find(message, rule.id))
    values = dict(_values(rule, message))
    if not values or (retained and not time):  # the broker repeats it at every start, undated
        return []
    if len(values) > MAX_FIELDS or len(id) > MAX_LABEL:
        raise Malformed(f"it has over {MAX_FIELDS} fields, or an id over {MAX_LABEL} characters")
    head: dict[str, object] = {"@iot.id": id or stamp.new_id()} if id or not time else {}
    head["phenomenonTime"] = time or clock()
    device = re.sub(r"\{([^{}]+)\}", lambda name: _part(name[1], topic, message), rule.device)
    items, described = [], {}
    for field, value in values.items():
        series = "/".join(filter(None, [device, field]))
        if len(series) > MAX_LABEL or "\0" in series:
            raise Malformed(f"a series' name is over {MAX_LABEL} characters, or is not text")
        body = json.encode(head | {"result": Raw(bytes(value))})
        items.append(Item(Record(Kind.READING, series, body)))
        unit = rule.units.get(field or "value")
        described[series] = SeriesInfo(name=series, property=field or None, unit=unit)
    return items + series_items(described)


def _parse(payload: bytes, plain: bool) -> Raw:
    if len(payload) > MAX_MESSAGE_BYTES or too_deep(payload):
        raise Malformed(f"it is over {MAX_MESSAGE_BYTES} bytes, or nested too deeply")
    with suppress(UnicodeDecodeError):
        text = payload.decode("utf-8-sig").strip()
        with suppress(*UNREADABLE):
            return Raw(json.format(text.encode(), indent=-1))
        if plain and not text.startswith(("{", "[")):
            return Raw(json.encode(text))  # such as ON
    raise Malformed("it is not JSON in UTF-8")


def _find(value: Value, path: str | None) -> Value | None:
    """A key may itself hold dots, as `pm2.5` does."""
    if not path or opener(value) != b"{":
        return None
    fields = members(value)
    if path in fields:
        return fields[path]
    key, _, rest = path.partition(".")
    return _find(fields[key], rest) if key in fields else None


def _values(rule: Subscription, message: Raw) -> Iterator[tuple[str, Value]]:
    """An object gives each plain value in it."""
    for path in rule.fields or [""]:
        value = _find(message, path) if path else message
        if value is None:
            continue
        found = {path: value}
        if opener(value) == b"{":
            inner = {f"{path}.{key}" if path else key: v for key, v in members(value).items()}
            found = {key: v for key, v in inner.items() if opener(v) not in b"[{"}
        for name, value in found.items():
            if not (name and name in (rule.time, rule.id)):
                yield name, value


def _part(name: str, topic: str, message: Raw) -> str:
    if name == "topic":
        return topic
    levels = dict(enumerate(topic.split("/"), 1))
    if part := levels.get(int(name)) if name.isdecimal() else text_of(_find(message, name)):
        return part
    raise Malformed(f"it has nothing for {{{name}}}")


def _time(value: Value | None) -> str:
    """ISO 8601 as written, or from seconds or milliseconds since 1970. Empty if it is neither."""
    written = text_of(value)
    if parse_time(written)[0] is not None:
        return written[:100]
    with suppress(ValueError):
        for seconds in (float(written), float(written) / 1000):
            if 1e9 < seconds < 1e10:  # a smaller number is more likely the time since boot
                return stamp.iso(seconds)
    return ""
