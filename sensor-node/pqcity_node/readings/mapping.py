"""Turns a message into readings: which series each value joins, at what time, under what id."""

import hashlib
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Raw

from pqcity_core.observation import parse_time
from pqcity_core.protocol.limits import MAX_LABEL
from pqcity_core.zones import zone_named

from . import clock, influx, plain_json, senml, times
from .clock import Moment
from .entry import MAX_VALUES, Entry
from .reading import AMBIGUOUS_NUMBER, NOT_A_NUMBER, Reading
from .rule import MappingRule
from .unusable import Unusable

MAX_MESSAGE_BYTES = 256_000
_PARSERS: dict[str, Callable[[MappingRule, str], Iterator[Entry | Unusable]]] = {
    "json": plain_json.entries,
    "senml": senml.entries,
    "influx": influx.entries,
}
_NOT_A_NUMBER = re.compile(NOT_A_NUMBER)
_DECIMAL_COMMA = re.compile(r"-?(0|[1-9][0-9]*),[0-9]+")


class Mapped(NamedTuple):
    readings: list[Reading]
    unusable: list[Unusable]  # the message, or parts of it


def map_message(rule: MappingRule, payload: bytes, topic: str = "", prefix: str = "") -> Mapped:
    """Never raises. Series start with `prefix`. With no `device`, `topic` names a bare value."""
    mapped = Mapped([], [])
    try:
        if len(payload) > MAX_MESSAGE_BYTES:
            raise Unusable(f"it is over {MAX_MESSAGE_BYTES:,} bytes")
        text = payload.strip(b"\0\r\n\t ").decode("utf-8-sig", "replace").strip()
        if not text:
            raise Unusable("it is empty")
        _map_entries(rule, text, topic, prefix, mapped)
        if not (mapped.readings or mapped.unusable or rule.optional):
            raise Unusable(_nothing_found(rule))
    except Unusable as case:
        return Mapped([], [Unusable(str(case), payload)])
    return mapped


def _map_entries(rule: MappingRule, text: str, topic: str, prefix: str, mapped: Mapped) -> None:
    # The node's clock may repeat a time, so a reading that it dates needs a random id.
    arrival, random_id = clock.now(), secrets.token_hex(8)
    digest = lru_cache(maxsize=1)(lambda text: hashlib.sha256(text.encode()).hexdigest()[:16])
    uses: Counter[tuple[str, str]] = Counter()
    for entry in _PARSERS[rule.format](rule, text):
        if isinstance(entry, Unusable):
            mapped.unusable.append(entry)
        elif values := [pair for pair in entry.values if not _is_nan(pair[1])]:
            if len(entry.id) > MAX_LABEL - 10:
                raise Unusable(f"its id is over {MAX_LABEL - 10} characters")
            time = _device_time(rule, entry.time, arrival)
            id = entry.id or (digest(entry.identity) if time else random_id)
            device, unit = _device(rule, topic, entry), entry.unit and entry.unit[:MAX_LABEL]
            when = time or arrival.shifted(entry.seconds_from_now)
            for field, value in values:
                series = "/".join(filter(None, [prefix, device, field])) or topic
                if not 0 < len(series) <= MAX_LABEL or "\0" in series:
                    raise Unusable(f"a series needs a name of 1 to {MAX_LABEL} characters")
                repeat = uses[series, id]
                uses[series, id] += 1
                own_id = f"{id}-{repeat}" if repeat else id
                mapped.readings.append(
                    Reading(series, _result(rule, value), when, field, unit, own_id)
                )
        if len(mapped.readings) + len(mapped.unusable) > MAX_VALUES:
            raise Unusable(f"it has over {MAX_VALUES:,} values")


def _nothing_found(rule: MappingRule) -> str:
    if rule.key or rule.value:
        paths = " and ".join(repr(path) for path in (rule.key, rule.value or "value") if path)
        return f"no item has {paths}" + (" for a name in `fields`" if rule.fields else "")
    return "it has no value" + (
        f" for {' or '.join(map(repr, rule.fields))}" if rule.fields else ""
    )


def _is_nan(value: Any) -> bool:
    return isinstance(value, str) and bool(_NOT_A_NUMBER.fullmatch(value.strip()))


def _result(rule: MappingRule, value: Any) -> Any:
    """Text with a decimal comma becomes a number, unless the comma may group thousands."""
    if not isinstance(value, str) or not _DECIMAL_COMMA.fullmatch(value):
        return value
    is_decimal = rule.decimal == "," if rule.decimal else not AMBIGUOUS_NUMBER.fullmatch(value)
    return Raw(value.replace(",", ".").encode()) if is_decimal else value


def _device(rule: MappingRule, topic: str, entry: Entry) -> str:
    def fill(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name == "topic":
            return topic
        level = None
        if number := re.fullmatch(r"([0-9]{1,2})(\+?)", name):  # {2}, or {2+} for all from there
            level = "/".join(topic.split("/")[int(number[1]) - 1 :][: None if number[2] else 1])
        if part := level or plain_json.look_up(entry.scopes, name):
            return part
        raise Unusable(f"it has nothing for {{{name}}}")

    return re.sub(r"\{([^{}]+)\}", fill, rule.device)


def _device_time(rule: MappingRule, written: str, arrival: Moment) -> str:
    """ISO 8601, as written if that says it all. Empty if there is none, or the clock is unset."""
    if len(written) > 100:
        return ""
    if rule.time_format:
        with suppress(ValueError, re.error):
            written = datetime.strptime(written, rule.time_format).isoformat()  # noqa: DTZ007
    seconds, zoneless = parse_time(written)
    if seconds is None:
        seconds = times.epoch_seconds(written)
        written = clock.iso(seconds or 0)
    latest = arrival.clock + times.UNSET_AHEAD if arrival.clock > clock.CLOCK_IS_SET else 1e10
    if seconds is None or not times.UNSET_BEFORE < seconds < latest:
        return ""
    if zoneless and rule.zone:
        local = datetime.fromisoformat(written.partition("/")[0].upper())
        choices = times.instants(local, zone_named(rule.zone))
        return clock.iso(min(choices, key=lambda choice: abs(choice - arrival.clock)))
    return written
