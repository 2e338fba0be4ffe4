"""When each entry of a message was measured. A time that is in doubt says so."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from pqcity_core.observation import parse_time
from pqcity_core.zones import zone_named

from . import clock, times
from .clock import Moment
from .entry import Entry
from .rule import FieldRule
from .unusable import Ambiguous, Unusable

# What `resultQuality` says:
NO_TIME = "time uncertain: the message has none"
CLOCK_UNSET = "time uncertain: the device's clock is not set"
WAITED = "time uncertain: the message waited in the broker"
REPEATED_HOUR = "time uncertain: the local hour came twice"
AHEAD = "time uncertain: it is after the message came"

LIVE_SECONDS = 600  # a time this near to the arrival is that of a live value
SHORT_YEAR_SECONDS = 7 * 86_400  # within this of the arrival, 26/02/17 was read in the right order
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Dated(NamedTuple):
    time: str | Moment
    quality: str = ""
    second_pass: bool = False  # through the hour that the end of summer time repeats


class _Twice(NamedTuple):
    """A local time in the hour that the end of summer time repeats."""

    first: float
    second: float


def date_entries(
    rule: FieldRule, entries: Sequence[tuple[Hashable, Entry]], arrival: Moment, waited: bool
) -> list[Dated | Unusable]:
    """Entries that come with the same key are of the same series, and so form a history."""
    sizes = Counter(key for key, _ in entries)
    dates: list[Dated | Unusable] = []
    histories: dict[Hashable, dict[int, str | _Twice]] = {}
    for index, (key, entry) in enumerate(entries):
        try:
            time = _read(rule, entry.time, arrival) if _has_time(entry) else None
            if time and rule.zone:
                histories.setdefault(key, {})[index] = time
            if isinstance(time, _Twice):
                dates.append(_nearer_pass(time, arrival, waited))
            elif time:
                dates.append(Dated(time))
            elif _has_time(entry) and sizes[key] > 1:
                raise Unusable(f"its history has the time {entry.time[:80]!r}, of an unset clock")
            else:
                dates.append(_on_arrival(rule, entry, arrival, waited))
        except (Unusable, Ambiguous) as case:
            dates.append(Unusable(str(case), count=len(entry.values)))
    for history in histories.values():
        for index, date in _by_order(history).items():
            dates[index] = date
    return dates


def _has_time(entry: Entry) -> bool:
    return entry.time.lower() not in ("", "now")  # weather stations send dateutc=now


def _on_arrival(rule: FieldRule, entry: Entry, arrival: Moment, waited: bool) -> Dated:
    doubts = {
        WAITED: waited,
        CLOCK_UNSET: _has_time(entry),
        NO_TIME: rule.time and not entry.time,
        AHEAD: entry.seconds_from_now > 60,
    }
    quality = next((doubt for doubt, holds in doubts.items() if holds), "")
    return Dated(arrival.shifted(entry.seconds_from_now), quality)


def _read(rule: FieldRule, written: str, arrival: Moment) -> str | _Twice | None:
    """ISO 8601, as written if that says it all. None if the device's clock is not set."""
    if (text := _as_iso(rule, written, arrival)) is None:
        return None
    seconds, zoneless = parse_time(text)
    latest = arrival.clock + times.UNSET_AHEAD if arrival.clock > clock.CLOCK_IS_SET else 1e10
    if seconds is None or not times.UNSET_BEFORE < seconds < latest:
        return None
    if zoneless and rule.zone:
        local = datetime.fromisoformat(text.partition("/")[0].upper())
        first, second = times.instants(local, zone_named(rule.zone))
        return clock.iso(first) if first == second else _Twice(first, second)
    return text


def _as_iso(rule: FieldRule, written: str, arrival: Moment) -> str | None:
    """None for a number that is no epoch, such as the seconds since the device's start."""
    now = max(arrival.clock, clock.CLOCK_IS_SET)
    if rule.time_format and (moment := times.time_of(written, rule.time_format, None, now)):
        return moment.isoformat()
    if len(written) <= 100 and parse_time(written)[0] is not None:
        return written
    if seconds := times.epoch_seconds(written):
        return clock.iso(seconds)
    if not rule.time_format and (moment := times.time_of(written.strip(), None, None, now)):
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        has_year = f"{moment.year:04}" in written
        if has_year or abs(seconds - arrival.clock) < SHORT_YEAR_SECONDS:
            return moment.isoformat()
    if _NUMBER.fullmatch(written) or written.startswith("0000-00-00"):
        return None
    if written.startswith(("{", "[")):
        raise Unusable(f"its time is {written[:80]}. Give `time` the path to the value within it")
    advice = "Check" if rule.time_format else "Set"
    raise Unusable(
        f'its time {written[:80]!r} cannot be read. {advice} time_format, such as "%d/%m/%y %H:%M"'
    )


def _nearer_pass(time: _Twice, arrival: Moment, waited: bool) -> Dated:
    if arrival.clock > time.first - LIVE_SECONDS:  # or else the node's own clock is behind
        if time.second > arrival.clock + LIVE_SECONDS:  # the second pass is yet to come
            return Dated(clock.iso(time.first))
        if arrival.clock < time.second + LIVE_SECONDS and not waited:
            return Dated(clock.iso(time.second), second_pass=True)
    return Dated(clock.iso(time.second), REPEATED_HOUR, second_pass=True)


def _by_order(history: dict[int, str | _Twice]) -> dict[int, Dated]:
    """The times of the repeated hour that their order in a history settles."""
    twice = {index: time for index, time in history.items() if isinstance(time, _Twice)}
    if not twice or len(history) < 2:
        return {}
    seconds = {
        index: time.first if isinstance(time, _Twice) else parse_time(time)[0] or 0
        for index, time in history.items()
    }
    answers = []
    for order in (list(history), list(history)[::-1]):  # oldest first, and newest first
        if (start := _second_pass_starts(order, seconds, twice)) is not None:
            answers.append(set(order[start:]))
    if len(answers) != 1:
        return {}
    return {
        index: Dated(clock.iso(time.second), second_pass=True)
        if index in answers[0]
        else Dated(clock.iso(time.first))
        for index, time in twice.items()
    }


def _second_pass_starts(
    order: list[int], seconds: dict[int, float], twice: dict[int, _Twice]
) -> int | None:
    """The place in `order`. None if time does not run that way, or nothing tells."""
    steps = [seconds[later] - seconds[earlier] for earlier, later in pairwise(order)]
    hourly = all(step == 0 or step >= 3600 for step in steps) and any(steps)
    turns = [place for place, step in enumerate(steps, 1) if step < 0 or (hourly and step == 0)]
    if len(turns) == 1 and {order[turns[0] - 1], order[turns[0]]} <= twice.keys():
        return turns[0]
    if not turns and (order[0] in twice) != (order[-1] in twice):
        return 0 if order[0] in twice else len(order)  # it runs out of the hour, or into it
    return None
