"""Applies `window`, `counters` and `position` to new readings, and picks those that cannot wait.

All its state is in the outbox, and changes in the transaction that moves the source's cursor. So a
restart loses no window, and counts no value twice.
"""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from msgspec import json, structs

from pqcity_core.observation import Facts, interpret
from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from ...readings.items import Described, Item, Stamped, Withheld
from ...readings.processing.bodies import member, with_members
from ...readings.processing.crossings import Crossings
from ...readings.processing.places import Placed, Places, feature_of_interest, moved_by, place_in
from ...readings.processing.rule import Plan
from . import totals, windows

WINDOWS_AT_ONCE = 1_000
FORGET_AFTER = 500  # windows or values, between looks at how many are kept


class Processed(NamedTuple):
    records: list[Record]
    is_urgent: bool = False  # one of them has crossed a limit
    lost: int = 0  # values that no window can take without counting some twice
    spanning: int = 0  # increases that are left out, since another card may have reported them


def reported_as(source: str) -> str:
    return f"{source} (position)"


class Processor:
    """The caller holds the transaction."""

    def __init__(self, delivered: Mapping[str, float]) -> None:
        self.crossings, self._delivered = Crossings(), dict(delivered)
        self.places = defaultdict[str, Places](Places)
        self._since_forgetting = FORGET_AFTER

    def note_delivered(self, by_source: Mapping[str, float]) -> None:
        for source, until in by_source.items():
            self._delivered[source] = max(until, self._delivered.get(source, until))

    def describe(self, db: sqlite3.Connection, source: str, items: list[Item]) -> list[Item]:
        """The items, with each description replaced by those of the series that are sent."""
        found: list[Item] = []
        for item in items:
            record = item.record
            if not item.processing or record.kind != Kind.SERIES or isinstance(item, Withheld):
                found.append(item)
                continue
            db.execute(
                "INSERT INTO processed (source, series, info) VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET info = excluded.info WHERE info != excluded.info",
                (source, record.series, record.body),
            )
            info = json.decode(record.body, type=SeriesInfo)
            is_text = isinstance(item, Described) and item.is_text
            plan = item.processing.plan(record.series, info)
            if is_text or not plan.outputs:
                found.append(item)
                continue
            for output in plan.outputs:
                body = json.encode(output.describe(record.series, info, bool(plan.window)))
                found.append(structs.replace(item, record=Record(Kind.SERIES, output.series, body)))
        return found

    def place(
        self, db: sqlite3.Connection, source: str, items: list[Item], repeats: list[Item]
    ) -> tuple[list[Item], list[Item]]:
        """Both, each reading with its FeatureOfInterest where its position is known.

        `repeats` were read with the items, and are unchanged. So a corrected value keeps its row's
        position, and a repeat whose position is corrected becomes one of the items."""
        if not (new := _moving(items)):
            return items, repeats
        items, repeats, old = items.copy(), repeats.copy(), _moving(repeats)
        moving = [*old.values(), *new.values()]
        infos = {name: _row(db, source, name)[1] for name in {m.series for m in moving}}
        found = iter(self.places[source].find(moving, infos))
        for some, indexes in (repeats, old), (items, new):
            for at in indexes:
                if place := next(found):
                    record = some[at].record
                    body = with_members(record.body, FeatureOfInterest=feature_of_interest(place))
                    some[at] = structs.replace(some[at], record=structs.replace(record, body=body))
        moved = compress(old, moved_by([*new.values()], [*old.values()], infos)) if old else ()
        return items + [structs.replace(repeats[at], is_correction=True) for at in moved], repeats

    def recall_totals(
        self, db: sqlite3.Connection, source: str, items: list[Item], repeats: list[Item]
    ) -> None:
        """For the counters that the items correct, from the `repeats` that were read with them."""
        corrected = defaultdict[str, list[Item]](list)
        for item in items:
            if item.is_correction and item.record.kind == Kind.READING:
                corrected[item.record.series].append(item)
        unchanged = defaultdict[str, list[bytes]](list)
        for item in repeats if corrected else ():
            unchanged[item.record.series].append(item.record.body)
        for series in corrected.keys() & unchanged.keys():
            (id, info), processing = _row(db, source, series), corrected[series][-1].processing
            if processing and processing.plan(series, info).is_counter:
                changed = {item.record.body for item in corrected[series]}
                totals.recall(db, id, unchanged[series], changed, info.no_data)

    def process(
        self, db: sqlite3.Connection, source: str, items: Sequence[Item], now: float
    ) -> Processed:
        """What is to be sent of these new items. Windows are sent by `due_windows`."""
        records: list[Record] = []
        by_series = defaultdict[str, list[Item]](list)
        for item in items:
            if item.processing and item.record.kind == Kind.READING:
                by_series[item.record.series].append(item)
            else:
                records.append(item.record)
        crossing: list[Record] = []
        too_late = spanning = 0
        for series, readings in by_series.items():
            done = self._process_series(db, source, series, readings, now, crossing)
            records += done.records
            too_late += done.lost
            spanning += done.spanning
        is_watched = source in self.crossings.sources
        crossed = [one for one in records if self._crosses(source, one)] if is_watched else []
        return Processed(records + crossing, bool(crossed or crossing), too_late, spanning)

    def due_windows(
        self, db: sqlite3.Connection, now: float, cap_bytes: float, after_id: int = 0
    ) -> dict[str, Processed]:
        """Some of them, by source. Those up to `after_id` wait."""
        by_source = defaultdict[str, list[Record]](list)
        lost = Counter[str]()
        for closed in windows.take_due(db, now, self._delivered, after_id, WINDOWS_AT_ONCE):
            by_source[closed.source] += closed.records
            lost[closed.source] += closed.lost
        if self._since_forgetting >= FORGET_AFTER:
            self._since_forgetting = 0
            windows.forget_oldest(db, cap_bytes)
        return {
            source: Processed(
                records, any(self._is_beyond(source, r) for r in records), lost[source]
            )
            for source, records in by_source.items()
        }

    def _process_series(
        self,
        db: sqlite3.Connection,
        source: str,
        series: str,
        items: list[Item],
        now: float,
        crossing: list[Record],
    ) -> Processed:
        """Text, and whatever has no readable time, is sent as it is."""
        assert items[-1].processing
        id, info = _row(db, source, series)
        plan = items[-1].processing.plan(series, info)
        if not plan.outputs:
            return Processed([item.record for item in items])
        records, numbers, too_late = list[Record](), list[tuple[bytes, Facts]](), 0
        for item in items:
            body, facts = item.record.body, interpret(item.record.body)
            if facts.time is None or (facts.value is None and member(body, "result") != b"null"):
                records.append(item.record)
            else:
                value = None if facts.value == info.no_data else facts.value
                key = "" if isinstance(item, Stamped) else facts.key  # nothing can correct those
                facts = facts._replace(key=key, value=value)
                if item.is_correction and not _can_correct(db, id, plan, _sample(body, facts)):
                    too_late += 1
                else:
                    numbers.append((body, facts))
        spanning = 0
        if plan.is_counter:
            counted = [body for body, facts in numbers if facts.value is not None]
            delivered = self._delivered.get(source, -math.inf)
            increases, spanning = totals.increases(db, id, counted, plan.wraps_at, delivered)
            if not plan.window:
                name = plan.outputs[0].series
                records += [Record(Kind.READING, name, body) for body in increases]
                return Processed(records, spanning=spanning)
            numbers = [(body, interpret(body)) for body in increases]
        windows.add(db, id, plan, [_sample(body, facts) for body, facts in numbers], now)
        self._since_forgetting += len(numbers)
        crossing += self._crossing(source, plan, numbers)
        return Processed(records, lost=too_late, spanning=spanning)

    def _crossing(
        self, source: str, plan: Plan, numbers: list[tuple[bytes, Facts]]
    ) -> list[Record]:
        """Raw readings for the series whose limit they cross. Their count of 0 says that the
        window holds them too. A sum is not of the raw values' size, so none crosses its limit."""
        return [
            Record(Kind.READING, output.series, with_members(body, parameters={"count": 0}))
            for output in plan.outputs
            if output.method != "sum" and self.crossings.watches(source, output.series)
            for body, facts in numbers
            if facts.time and facts.value is not None
            if self.crossings.crosses(source, output.series, facts.time, facts.value)
        ]

    def _crosses(self, source: str, record: Record) -> bool:
        if record.kind != Kind.READING or not self.crossings.watches(source, record.series):
            return False
        _, time, value, _ = interpret(record.body)
        return value is not None and self.crossings.crosses(source, record.series, time or 0, value)

    def _is_beyond(self, source: str, record: Record) -> bool:
        """A sum's limit is crossed only by its window."""
        is_sum = record.series.endswith(("/sum", "/increase"))
        return is_sum and self._crosses(source, record)


def _moving(items: list[Item]) -> dict[int, Placed]:
    """The readings of a source that has a `position`, by their index."""
    return {
        at: Placed(item.record.series, interpret(item.record.body), item.processing.position)
        for at, item in enumerate(items)
        if item.processing and item.processing.position and item.record.kind == Kind.READING
    }


def _row(db: sqlite3.Connection, source: str, series: str) -> tuple[int, SeriesInfo]:
    query = "SELECT id, info FROM processed WHERE source = ? AND series = ?"
    if not (row := db.execute(query, (source, series)).fetchone()):
        insert = "INSERT INTO processed (source, series, info) VALUES (?, ?, ?)"
        row = db.execute(insert, (source, series, b"{}")).lastrowid, b"{}"
    return row[0], json.decode(row[1], type=SeriesInfo)


def _can_correct(db: sqlite3.Connection, series: int, plan: Plan, sample: windows.Sample) -> bool:
    """A counter's windows hold its increases, under the keys and times of its totals."""
    return not plan.window or windows.can_correct(db, series, plan.window, sample)


def _sample(body: bytes, facts: Facts) -> windows.Sample:
    quality = member(body, "resultQuality") if b'"resultQuality"' in body else None
    is_doubtful = (quality or b"").startswith((b'"time uncertain', b'"clock not synchronised'))
    place = place_in(body) if b'"FeatureOfInterest"' in body else None
    return windows.Sample(facts.key or None, facts.time or 0, facts.value, is_doubtful, place)
