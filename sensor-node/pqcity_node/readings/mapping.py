"""Turns a message into readings: which series each value joins, at what time, under what id."""

import hashlib
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pqcity_core.observation import parse_time
from pqcity_core.protocol.limits import MAX_LABEL

from . import decode
from .clock import Moment
from .dating import date_entries
from .entry import MAX_VALUES, Entry, Value
from .items import GivenId
from .naming import device_of, read_value, series_of
from .reading import Reading
from .redaction import redact
from .rule import MappingRule
from .unusable import Ambiguous, Unusable

MAX_ID = MAX_LABEL - 10  # leaves room for the number of a repeat


class Mapped(NamedTuple):
    readings: list[Reading]
    unusable: list[Unusable]  # the message, or parts of it


def map_message(
    rule: MappingRule,
    payload: bytes,
    arrival: Moment,
    topic: str = "",
    prefix: str = "",
    waited: bool = False,
) -> Mapped:
    """Never raises. Series start with `prefix`. With no `device`, `topic` names a bare value.

    `waited` says that the message may have been sent long before its arrival.
    """
    mapped, topic = Mapped([], []), redact(topic)
    try:
        entries = list(_read_entries(rule, payload, mapped.unusable))
        _add_readings(rule, entries, arrival, waited, topic, prefix, mapped)
        if not (mapped.readings or mapped.unusable or rule.optional):
            raise Unusable(_nothing_found(rule))
    except Unusable as case:
        mapped = Mapped([], [case])
    for latest in mapped.unusable[-1:]:  # no other is shown
        latest.excerpt = latest.excerpt or _excerpt(rule, payload)
    return mapped


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read_entries(rule: MappingRule, payload: bytes, unusable: list[Unusable]) -> Iterator[Entry]:
    """Those that have a value. A value that can be read in two ways costs only itself."""

    def decimal(text: str) -> str | None:
        return rule.decimal or ("." if "." in text else None)

    count = 0
    for entry in decode.entries(rule, payload):
        count += 1 if isinstance(entry, Unusable) else len(entry.values)
        if count > MAX_VALUES:
            raise Unusable(f"it has over {MAX_VALUES:,} values")
        if isinstance(entry, Unusable):
            unusable.append(entry)
            continue
        values: list[Value] = []
        for written in _taken(entry.values):
            try:
                values += filter(None, [read_value(written, entry.all_text, decimal)])
            except Ambiguous as doubt:
                unusable.append(Unusable(str(doubt)))
        if values:
            yield entry._replace(values=values)


def _add_readings(
    rule: MappingRule,
    entries: list[Entry],
    arrival: Moment,
    waited: bool,
    topic: str,
    prefix: str,
    mapped: Mapped,
) -> None:
    devices = [device_of(rule, entry, topic) for entry in entries]
    keyed = [((one, e.values[0].field), e) for one, e in zip(devices, entries, strict=True)]
    dates = date_entries(rule, keyed, arrival, waited)
    # The node's clock may repeat a time, so a reading that it dates needs a random id.
    random_id = secrets.token_hex(8)
    digest_once = lru_cache(maxsize=1)(digest)  # entries may share the whole message's text
    uses = defaultdict[str, Counter[str]](Counter)  # by id and series
    for entry, device, date in zip(entries, devices, dates, strict=True):
        if isinstance(date, Unusable):
            mapped.unusable.append(date)
            continue
        if len(entry.id) > MAX_ID:
            raise Unusable(f"its id is over {MAX_ID} characters")
        content = digest_once(entry.identity)
        if isinstance(date.time, str):
            id, time = entry.id or content + "b" * date.second_pass, parse_time(date.time)[0] or 0
        else:
            id, time = entry.id or random_id, date.time.clock
        for value in _taken(entry.values):
            series = series_of(prefix, device, value.field, otherwise=topic)
            repeat = uses[id][series]
            uses[id][series] += 1
            own_id = f"{id}-{repeat}" if repeat else id
            mapped.readings.append(
                Reading(
                    series,
                    value.result,
                    date.time,
                    value.property,
                    value.unit,
                    id=own_id,
                    quality=date.quality,
                    given_id=GivenId(own_id, time, content) if entry.id else None,
                    given_unit=value.unit,
                    sent_as=entry.sent_as if isinstance(date.time, str) else "",
                )
            )


def _taken(values: list[Value]) -> Iterator[Value]:
    """Empties the list as it goes, so that a large message is not in memory twice."""
    values.reverse()
    while values:
        yield values.pop()


def _excerpt(rule: MappingRule, payload: bytes) -> str:
    """Empty where a pattern finds a password by its place, since `redact` would miss it."""
    return "" if rule.pattern_has_password else Unusable("", payload).excerpt


def _nothing_found(rule: MappingRule) -> str:
    if rule.key or rule.value:
        paths = " and ".join(repr(path) for path in (rule.key, rule.value or "value") if path)
        return f"no item has {paths}" + (" for a name in `fields`" if rule.fields else "")
    return "it has no value" + (
        f" for {' or '.join(map(repr, rule.fields))}" if rule.fields else ""
    )
