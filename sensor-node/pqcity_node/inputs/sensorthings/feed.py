"""One service's observations into the sink: the new, the late and the old.

SensorThings has no change feed, so the only way to find a late or corrected row is to read its
time again. The sink drops what it already has.
"""

import hashlib
import math
import time as clock
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import NoReturn

from msgspec import json, structs

from ...outbox.sink import Sink
from ...readings.clock import CLOCK_IS_SET
from ...readings.durations import seconds
from ...readings.items import Item, series_items
from ..base.handover import hand_over
from . import cursor as cursors
from . import intervals, resets
from .client import Client, Fault, Refused
from .dialect import BY_TIME, discover, from_time, sample, time_literal
from .pages import Part, Step, any_from, walk
from .rhythm import Rhythm
from .selection import Selection, listed_ids
from .settings import BEGINNING, SensorThingsSettings

SWEEP_PATIENCE = 20  # pages; see `walk`
CLOCKS_AGREE_SECONDS = 600
RESET_WARNING_SECONDS = 7 * 86400


class Feed:
    """After a fault, `rewind` before going on. After `IdsWereReset`, make a new one."""

    def __init__(
        self, name: str, config: SensorThingsSettings, client: Client, sink: Sink, rhythm: Rhythm
    ) -> None:
        self._config, self._client, self._sink, self._rhythm = config, client, sink, rhythm
        self._former_name, self.name, self._next_name = resets.names(name, sink)
        self._look_back = seconds(config.look_back)
        delivered = None if sink.cursor(self.name) else sink.delivered().get(self.name)
        self._open_cursor()
        self._saved = json.encode(self.cursor)
        self._landmarks = self.cursor.landmarks  # the cursor takes them at the end of each read
        self._ids_checked = False  # in this read
        self._quiet = False
        self._new, self._oldest = 0, math.inf  # of the last `_read`
        self._history: Generator[None, None, None] | None = None
        self.selection = Selection(config, client, self.dialect)
        described = self.selection.refresh()
        if delivered is not None and not self._has_row_at(delivered):
            self._go_on_under_next_name()
        hand_over(sink, client.stop, self.name, series_items(described))
        self._capture([])

    def _open_cursor(self) -> None:
        config, address = self._config, self._client.address
        asked = address.series or address.resource.removesuffix("/Observations")
        ids, condition = sorted(listed_ids(config, self._client)), address.query.get("$filter")
        scope = _digest([asked, condition, ids, config.filter])
        cursor = cursors.load(self._sink.cursor(self.name))
        goes_on = cursor is not None and cursor.scope == scope
        self.dialect = discover(self._client, set(cursor.proven if cursor and goes_on else ()))
        now = self._present()
        same_since = config.since is None or (cursor and str(config.since) == cursor.since)
        if now < CLOCK_IS_SET and config.since_is_relative and not (goes_on and same_since):
            raise Fault("The service does not tell the time. Set the clock, or since to a date.")
        if not cursor:
            cursor = cursors.begin(config, scope, now, self._sink.delivered().get(self.name))
        elif not goes_on:
            cursors.change_scope(cursor, config, scope, now)
            if asked or condition:  # the landmarks may lie outside what is asked for
                cursor.landmarks = resets.Landmarks()
        cursors.return_from_future(cursor, config, now)
        cursors.follow_since(cursor, config, now)
        self.cursor = cursor

    def _present(self) -> float:
        """The service's time, unless the node's is earlier and no observation contradicts it."""
        theirs, ours = self._client.now(), clock.time()
        later = ours + CLOCKS_AGREE_SECONDS
        if ours < CLOCK_IS_SET or theirs < later:
            return theirs
        dialect = self.dialect
        query = dialect.target(from_time(later), orderby=dialect.order, top=min(dialect.top, 3))
        with suppress(Refused):
            if any(later <= (row.time or 0) <= theirs for row in sample(self._client, query)):
                return theirs
        return ours

    def warning(self) -> str | None:
        """What the operator should know, though the service answers."""
        cursor, now = self.cursor, self._client.now()
        if missing := ", ".join(sorted(self.selection.missing)):
            return f"The service has no Datastream {missing[:200]}. Correct the source's settings."
        if cursor.newest <= cursor.start and cursor.start > now + cursors.CLOCK_SLACK_SECONDS:
            return f"Nothing is read before {time_literal(cursor.start)}. Check since."
        if cursor.reset is not None and abs(now - cursor.reset) < RESET_WARNING_SECONDS:
            return f"The service has reset its ids. Later readings have the source {self.name}."
        return None

    def rewind(self) -> None:
        self._close_history()
        self.cursor = json.decode(self._saved, type=cursors.Cursor)

    def describe(self) -> None:
        """Sends changed metadata, and settles which Datastreams are wanted."""
        hand_over(self._sink, self._client.stop, self.name, series_items(self.selection.refresh()))

    def poll(self, since: float | None = None) -> int:
        """Reads from the newest time seen; once that brings nothing, from just after it."""
        if cursors.return_from_future(self.cursor, self._config, self._client.now()):
            self._close_history()
        time = self.cursor.newest + 0.001 * self._quiet if since is None else since
        new = self._read(time, patience=1)
        self._quiet = not new
        return new

    def sweep(self) -> int:
        """Finds each row that was added or changed within `look_back` of its own time."""
        cursor, began = self.cursor, self.cursor.newest
        new = self._read(self._sweep_start(), SWEEP_PATIENCE)
        if not cursor.backfill and cursor.swept != began:
            cursor.swept = began
            self._capture([])
            if self.dialect.filters:
                self._sink.forget(self.name, began - self._look_back)
            elif self._oldest < math.inf:
                self._sink.forget(self.name, min(self._oldest, began - self._look_back))
        return new

    def find_long_intervals(self) -> None:
        """Those that begin before the next sweep's start, and end after it."""
        time = self._sweep_start()
        first = Step(time - intervals.LONGEST_SECONDS)
        for part in self.selection.parts if self.dialect.filters and first.time > BEGINNING else []:
            if query := intervals.query_across(self._client, self.dialect, part, time):
                with closing(self._pages(query, first, time, time, SWEEP_PATIENCE)) as pages:
                    for rows, _, step in pages:
                        self._capture(rows)
                        if step.time >= time:
                            break

    def backfill(self) -> None:
        """Reads one page of history."""
        self._history = self._history or self._backfill()
        next(self._history, None)

    def _sweep_start(self) -> float:
        cursor = self.cursor
        return max(cursor.start, min(cursor.swept, cursor.newest) - self._look_back)

    def _close_history(self) -> None:
        if self._history:
            self._history.close()
        self._history = None

    def _backfill(self) -> Generator[None, None, None]:
        cursor, queries = self.cursor, self.selection.parts
        if backfill := cursor.backfill:
            if backfill.parts != _digest(queries):
                backfill.parts, backfill.part = _digest(queries), 0
                backfill.step = Step(cursor.start)
            while backfill.part < len(queries):
                part, period = queries[backfill.part], (cursor.start, backfill.until)
                with closing(self._pages(part, backfill.step, *period, SWEEP_PATIENCE)) as pages:
                    for rows, latest, backfill.step in pages:
                        cursor.newest = max(cursor.newest, latest)
                        self._capture(rows)
                        if backfill.step.time >= backfill.until:
                            break
                        yield
                backfill.part, backfill.step = backfill.part + 1, Step(cursor.start)
            cursor.backfill = None
            self._capture([])
        self._history = None

    def _read(self, time: float, patience: int) -> int:
        """`newest` moves only past times that have been read in full."""
        cursor, now = self.cursor, self._client.now() + 2
        floor = cursor.backfill.until if cursor.backfill else cursor.start
        if cursor.newest > max(now + 60, floor) and now > CLOCK_IS_SET:  # the clock had run ahead
            cursor.newest = time = max(floor, min(time, now - 2))
        time, newest = max(floor, time), cursor.newest
        self._new, self._oldest, self._ids_checked = 0, math.inf, False
        parts = self.selection.parts if self._worth_reading(time) else []
        # A service that cannot filter sends old rows anyway, so their changes are taken too.
        earliest = time if self.dialect.filters else floor
        for part in parts:
            pages = self._pages(part, Step(time), earliest, math.inf, patience, now)
            for rows, latest, step in pages:
                newest = max(newest, latest)
                if step.order == BY_TIME and len(parts) == 1:
                    cursor.newest = newest
                self._capture(rows)
        cursor.newest, cursor.landmarks = newest, self._landmarks
        self._capture([])
        return self._new

    def _worth_reading(self, time: float) -> bool:
        """Spares an idle poll its many queries."""
        if len(self.selection.parts) < 3 or not self.dialect.filters:
            return True
        rows = any_from(self._client, self.dialect, time)
        if not self.selection.ids and self.selection.note(rows):
            self.describe()
        return bool(rows)

    def _pages(
        self,
        part: Part,
        step: Step,
        earliest: float,
        until: float,
        patience: int,
        now: float = math.inf,
    ) -> Generator[tuple[list[Item], float, Step], None, None]:
        """Each page's wanted rows, the latest time up to `now` among them, and the next step."""
        rows: list[Item] = []
        latest = -math.inf
        # If a poll stops short, the next goes on from there. That saves a request on a paid link.
        brief = patience == 1 and len(self.selection.parts) == 1
        brief = brief and not self._client.address.loopback
        with closing(walk(self._client, self.dialect, part, step, patience, brief)) as events:
            for event in events:
                if isinstance(event, Step):
                    yield rows, latest, event
                    rows = []
                    continue
                if rows:
                    self._capture(rows)
                timely = [row for row in event if intervals.overlaps(row, earliest, until)]
                rows = self.selection.readings(timely)
                if self.selection.note(rows):
                    self.describe()  # ahead of the series' readings, for its no-data value
                if times := [row.time for row in rows if row.time is not None and row.time <= now]:
                    latest, self._oldest = max(latest, *times), min(self._oldest, *times)
                    self._rhythm.note(times)
        if rows:
            self._capture(rows)

    def _capture(self, rows: list[Item]) -> None:
        items = list(map(intervals.dated_by_end, rows))
        if items:
            self._check_ids(items)
            self._landmarks = resets.note(self._landmarks, rows, self._client.now() + 2)
        if items and self._former_name:  # a service that was restored has kept its older rows
            earlier = self._sink.earlier(self._former_name, items)
            items = [
                item for item, was in zip(items, earlier, strict=True) if not (was and was.same)
            ]
        self.cursor.proven = sorted(self.dialect.proven)
        cursor = json.encode(self.cursor)
        self._new += hand_over(self._sink, self._client.stop, self.name, items, cursor)
        self._saved = cursor

    def _check_ids(self, items: list[Item]) -> None:
        marks = self.cursor.landmarks
        latest = tuple(mark for mark in marks.latest if self.selection.wants(mark.series))
        if self._ids_checked or not latest:
            return
        pairs = zip(items, self._sink.earlier(self.name, items), strict=True)
        self._ids_checked = any(resets.may_reuse_id(marks, *pair) for pair in pairs)
        marks = structs.replace(marks, latest=latest)
        if self._ids_checked and resets.were_reset(marks, self._rows_from, self._look_back):
            self._go_on_under_next_name()

    def _go_on_under_next_name(self) -> NoReturn:
        cursor = json.decode(self._saved, type=cursors.Cursor)
        cursor.landmarks, cursor.reset = resets.Landmarks(), self._client.now()
        hand_over(self._sink, self._client.stop, self._next_name, [], json.encode(cursor))
        raise resets.IdsWereReset

    def _has_row_at(self, time: float) -> bool:
        """It asks of every Datastream first, since an earlier card may have chosen others."""
        dialect, start = self.dialect, time - resets.SAME_TIME_SECONDS
        query = dialect.target(from_time(start), orderby=dialect.order, top=min(dialect.top, 3))
        with suppress(Refused):
            if dialect.filters and resets.has_time(sample(self._client, query), time):
                return True
        return resets.has_time(self._rows_from(start), time)

    def _rows_from(self, time: float) -> Iterator[Item]:
        for part in self.selection.parts:
            for event in walk(self._client, self.dialect, part, Step(time), SWEEP_PATIENCE):
                yield from () if isinstance(event, Step) else self.selection.readings(event)


def _digest(value: object) -> str:
    return hashlib.sha256(json.encode(value)).hexdigest()[:16]
