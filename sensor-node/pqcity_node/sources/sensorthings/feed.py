"""One service's observations into the sink: the new, the late and the old.

SensorThings has no change feed, so the only way to find a late or corrected row is to read its
time again. The sink drops what it already has.
"""

import hashlib
import logging
import math
from collections.abc import Generator
from contextlib import closing

from msgspec import json

from pqcity_core.errors import PqcityError

from ...capture import Item, Sink
from ..handover import hand_over
from . import cursor as cursors
from .client import Client, Denied, Fault
from .config import CLOCK_IS_SET, SourceConfig, seconds
from .datastreams import catalogue, parts
from .dialect import BY_TIME, discover
from .expansion import FALSE
from .pages import Part, Step, any_from, walk
from .series import series_items

log = logging.getLogger(__name__)

SWEEP_PATIENCE = 20  # pages; see `walk`


class Feed:
    """After a fault, `rewind` before going on."""

    def __init__(self, name: str, config: SourceConfig, client: Client, sink: Sink) -> None:
        self._name, self._config, self._client, self._sink = name, config, client, sink
        address = client.address
        self._ids = [] if address.series else list(map(str, config.datastreams))
        asked = address.series or address.resource.removesuffix("/Observations")
        scope = _digest([asked, address.query.get("$filter"), sorted(self._ids), config.filter])
        cursor = cursors.load(sink.cursor(name), scope)
        proven = set(cursor.proven if cursor else ())
        self.dialect = discover(client, proven)
        now = client.now()
        is_new = not cursor or (config.since is not None and str(config.since) != cursor.since)
        if is_new and now < CLOCK_IS_SET and config.start(now) != config.start(now + 1):
            raise Fault("The service does not tell the time. Set the clock, or since to a date.")
        self.cursor = cursor or cursors.begin(config, scope, now)
        cursors.follow_since(self.cursor, config, now)
        self._saved = json.encode(self.cursor)
        self._parts = [Part(series=address.series)]
        self._wanted: set[str] | None = None  # None for all
        self._known = {""}
        self.strangers = False  # a series has appeared that the catalogue did not list
        self._quiet = False
        self._new, self._oldest = 0, math.inf  # of the last `_read`
        self._history: Generator[None, None, None] | None = None
        self.describe()

    def rewind(self) -> None:
        if self._history:
            self._history.close()
        self._history, self.cursor = None, json.decode(self._saved, type=cursors.Cursor)

    def describe(self) -> None:
        """Sends changed metadata, and settles which Datastreams are wanted."""
        one_by_one = FALSE in self.dialect.proven and not self._client.address.series
        from_catalogue = bool(self._config.filter) or (one_by_one and not self._ids)
        try:
            found = catalogue(self._client, self.dialect, self._ids, self._config.filter)
        except PqcityError as error:
            if from_catalogue:
                raise
            log.info("%s: no names or units for its series: %s", self._name, error)
            found = {}
        ids = sorted(found) if from_catalogue else self._ids
        if from_catalogue and not ids:
            raise Denied("The service lists no such Datastream. Check the filter.")
        if ids and not self._client.address.series and (one_by_one or set(ids) != self._wanted):
            self._parts = parts(self._client, self.dialect, ids)
            self._wanted = set(ids)
        if found and (unknown := set(ids) - set(found)):
            log.warning("%s has no Datastream %s", self._name, ", ".join(sorted(unknown)))
        self._known |= set(found)
        self.strangers = False
        self._capture(series_items(found))

    def poll(self) -> None:
        """Reads from the newest time seen; once that brings nothing, from just after it."""
        self._quiet = not self._read(self.cursor.newest + 0.001 * self._quiet, patience=1)

    def look_back(self, time: float) -> None:
        self._read(time, patience=1)

    def sweep(self) -> int:
        """Finds each row that was added or changed within `look_back` of its own time."""
        cursor, look_back = self.cursor, seconds(self._config.look_back)
        began = cursor.newest
        new = self._read(min(cursor.swept, began) - look_back, SWEEP_PATIENCE)
        if not cursor.backfill and cursor.swept != began:
            cursor.swept = began
            self._capture([])
            if self.dialect.filters:
                self._sink.forget(self._name, began - look_back)
            elif self._oldest < math.inf:
                self._sink.forget(self._name, min(self._oldest, began - look_back))
        return new

    def backfill(self) -> None:
        """Reads one page of history."""
        self._history = self._history or self._backfill()
        next(self._history, None)

    def _backfill(self) -> Generator[None, None, None]:
        cursor, queries = self.cursor, self._parts
        if backfill := cursor.backfill:
            if backfill.parts != _digest(queries):
                backfill.parts, backfill.part, backfill.step = (
                    _digest(queries),
                    0,
                    Step(cursor.start),
                )
            while backfill.part < len(queries):
                pages = self._pages(
                    queries[backfill.part],
                    backfill.step,
                    cursor.start,
                    backfill.until,
                    SWEEP_PATIENCE,
                )
                with closing(pages):
                    for rows, latest, backfill.step in pages:
                        cursor.newest = max(cursor.newest, latest)
                        self._capture(rows)
                        if backfill.step.time >= backfill.until:
                            break
                        yield
                backfill.part, backfill.step = backfill.part + 1, Step(cursor.start)
            cursor.backfill = None
            self._capture([])

    def _read(self, time: float, patience: int) -> int:
        """`newest` moves only past times that have been read in full."""
        cursor, now = self.cursor, self._client.now() + 2
        floor = cursor.backfill.until if cursor.backfill else cursor.start
        if cursor.newest > max(now + 60, floor) and now > CLOCK_IS_SET:  # the clock had run ahead
            cursor.newest = time = max(floor, min(time, now - 2))
        time, newest = max(floor, time), cursor.newest
        self._new, self._oldest = 0, math.inf
        for part in self._parts if self._worth_reading(time) else []:
            # A service that cannot filter sends old rows anyway, so their changes are taken too.
            earliest = time if self.dialect.filters else floor
            for rows, latest, step in self._pages(
                part, Step(time), earliest, math.inf, patience, now
            ):
                newest = max(newest, latest)
                if step.order == BY_TIME and len(self._parts) == 1:
                    cursor.newest = newest
                self._capture(rows)
        cursor.newest = newest
        self._capture([])
        return self._new

    def _worth_reading(self, time: float) -> bool:
        """Spares an idle poll its many queries."""
        if len(self._parts) < 3 or not self.dialect.filters:
            return True
        rows = any_from(self._client, self.dialect, time)
        self._meet(rows if not self._ids else [])
        return bool(rows)

    def _meet(self, rows: list[Item]) -> None:
        if strangers := {row.record.series for row in rows} - self._known:
            self._known |= strangers
            self.strangers = True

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
        with closing(walk(self._client, self.dialect, part, step, patience)) as events:
            for event in events:
                if isinstance(event, Step):
                    yield rows, latest, event
                    rows = []
                    continue
                if rows:
                    self._capture(rows)
                rows = [row for row in event if row.time is None or earliest <= row.time < until]
                if (wanted := self._wanted) is not None:
                    rows = [row for row in rows if row.record.series.partition("#")[0] in wanted]
                if times := [row.time for row in rows if row.time is not None and row.time <= now]:
                    latest, self._oldest = max(latest, *times), min(self._oldest, *times)
                self._meet(rows)
        if rows:
            self._capture(rows)

    def _capture(self, items: list[Item]) -> None:
        self.cursor.proven = sorted(self.dialect.proven)
        cursor = json.encode(self.cursor)
        self._new += hand_over(self._sink, self._client.stop, self._name, items, cursor)
        self._saved = cursor


def _digest(value: object) -> str:
    return hashlib.sha256(json.encode(value)).hexdigest()[:16]
