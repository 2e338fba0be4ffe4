"""Holds series to their `high` and `low`. Only a number within the limit ends a crossing.

Each reading that tells how things stand is judged as it arrives, so that no short crossing is
missed. Of a backfill only the newest number is judged, once no more have come for a while.

A reading tells how things stand if it is at most an hour old, follows such a reading, or keeps a
steady delay, as under a wrong clock. A latecomer can begin a crossing but not end one, since a
clock may have been put back.
"""

from pqcity_core.protocol.thresholds import side_passed

from ...store import IDS_A_BATCH, Database
from ...store.retention import DAY
from ...store.values import VALUE
from .. import feed
from .. import series as catalogue
from ..series import Series
from ..status import FUTURE_SECONDS
from ..words import one_line
from .book import Book
from .pace import FRESH_SECONDS, Pace, Reading
from .series import trouble_of

TROUBLES = "kind = 'limit'"
ROWS = 20_000  # a step
SETTLE_SECONDS = 20  # without another reading, after which a backfill is taken to be over
NEWS_SECONDS = DAY  # an older reading is shown beyond its limit, but is no alarm
_LIMITED = """SELECT s.id, s.high, s.low, s.no_data, coalesce(s.set_unit, s.unit), s.overlay_turn
    FROM series_info s JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node
    WHERE coalesce(s.high, s.low) IS NOT NULL AND s.retired = 0 AND s.line_rank = 0
        AND n.revoked IS NULL"""
_ARRIVED = f"""SELECT r.series_id, r.id, {VALUE}, coalesce(r.time, b.time), b.time,
        EXISTS (SELECT 1 FROM correction c WHERE c.reading = r.id)
    FROM reading r CROSS JOIN series_info s CROSS JOIN batch b
    WHERE r.id > ? AND r.id <= ? AND s.id = r.series_id AND b.id = r.id / {IDS_A_BATCH}
        AND r.state + 0 = 1 AND {VALUE} IS NOT NULL
        AND coalesce(s.high, s.low) IS NOT NULL AND s.retired = 0 AND s.line_rank = 0"""
_NUMBERS = f"""FROM series_info s CROSS JOIN reading r
    WHERE s.id = ? AND r.state = 1 AND r.series_id = ? AND {VALUE} IS NOT NULL"""
_VALUE = f"SELECT {VALUE} FROM reading r JOIN series_info s ON s.id = r.series_id WHERE r.id = ?"
_NEWEST = f"""SELECT r.id, {VALUE}, r.time, (SELECT time FROM batch WHERE id = r.id / {IDS_A_BATCH})
    {_NUMBERS} AND r.id + 0 <= ? AND r.time <= ? ORDER BY r.time DESC, r.id DESC LIMIT 1"""
_WITHDRAWN = "The reading that was past its limit is invalid."
_SIDES = {"high": ("above", "<="), "low": ("below", ">=")}  # a word, and the test for "within"


class Gauge:
    """One series that has a limit."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self.last: Reading | None = None  # that was judged
        self.pace: Pace | None = None
        self.is_unsettled = True  # its newest number may not have been judged
        self.has_new_history = False  # which may show when its crossing really began

    def limits(self) -> dict[str, float]:
        both = {"high": self.series.high, "low": self.series.low}
        return {side: limit for side, limit in both.items() if limit is not None}

    def beyond(self, value: float) -> str | None:
        """The side, if it is."""
        return side_passed(value, self.series.high, self.series.low)

    def revalue(self, db: Database, reading: Reading) -> None:
        """The reading becomes the `last`, with the value that it has now, if it has one."""
        if row := db.row(_VALUE, reading.id):
            self.last = None if row[0] is None else reading._replace(value=row[0])
        else:  # it has expired
            self.last = None if reading.value == self.series.no_data else reading

    def amount(self, number: float) -> str:
        return one_line(f"{number:.15g} {self.series.unit or ''}".strip())


class Limits:
    def __init__(self, position: int) -> None:
        """Readings up to that id have been judged."""
        self.position = position
        self.count: int | None = None  # of the series that had a limit at the last review
        self._gauges: dict[int, Gauge] = {}
        self._settings: dict[int, list[object]] = {}  # of each gauge, to notice a change

    def catch_up(self, db: Database, book: Book, now: float) -> None:
        """For a reader that cannot wait for a backfill to end."""
        end = feed.newest(db)
        self.review(db, book, now, wait_for_backfill=False)
        while self.position < end:
            self.follow(db, book, end, now)
        self._settle(db, book, now, wait_for_backfill=False)

    def review(
        self, db: Database, book: Book, now: float, *, wait_for_backfill: bool = True
    ) -> None:
        """Takes up changed limits, and judges the backfills that are over."""
        self._read_limits(db)
        for key, held in list(book.open.items()):
            gauge = self._gauges.get(held.series_id or 0)
            if not gauge or held.subject not in gauge.limits():
                in_service = _is_in_service(db, held.series_id)
                book.end(key, now, held.usual_outcome if in_service else None)
            elif not gauge.last and held.reading and held.value is not None:
                when = held.measured or held.since
                received = db.value(
                    "SELECT time FROM batch WHERE id = ?", held.reading // IDS_A_BATCH
                )
                gauge.revalue(db, Reading(held.reading, held.value, when, received or when))
                if not gauge.last:
                    book.end(key, now, _WITHDRAWN if gauge.series.overlaid else None)
        self._settle(db, book, now, wait_for_backfill=wait_for_backfill)

    def follow(self, db: Database, book: Book, end: int, now: float) -> None:
        """Judges a step's worth of the readings up to the id `end`. After a `review`."""
        if not self._gauges:
            self.position = end
            return
        end = feed.end_of_page(db, self.position, end, ROWS)
        rows = db.rows(_ARRIVED, self.position, end)
        if any(row[0] not in self._gauges for row in rows):  # a series has only just appeared
            self.review(db, book, now)
        arrived = [(self._gauges.get(series), Reading(*rest)) for series, *rest in rows]
        arrived.sort(key=lambda each: (each[1].id // IDS_A_BATCH, each[1].time, each[1].id))
        for gauge, reading in arrived:
            if gauge:
                _take(db, book, gauge, reading)
        self.position = end

    def _read_limits(self, db: Database) -> None:
        settings = {id: rest for id, *rest in db.rows(_LIMITED)}
        self._gauges = {id: gauge for id, gauge in self._gauges.items() if id in settings}
        changed = [id for id, given in settings.items() if given != self._settings.get(id)]
        for series in catalogue.load(db, changed):
            gauge = self._gauges.setdefault(series.id, Gauge(series))
            gauge.series, gauge.is_unsettled = series, True
            if gauge.last:
                gauge.revalue(db, gauge.last)
        self._settings, self.count = settings, len(self._gauges)

    def _settle(self, db: Database, book: Book, now: float, *, wait_for_backfill: bool) -> None:
        for gauge in (each for each in self._gauges.values() if each.is_unsettled):
            series, last = gauge.series, gauge.last
            row = db.row(_NEWEST, series.id, series.id, self.position, now + FUTURE_SECONDS)
            newest = Reading(*row) if row else None
            if newest and not (last and (newest.id <= last.id or newest.time < last.time)):
                if (
                    wait_for_backfill
                    and not newest.is_fresh
                    and 0 <= now - newest.received < SETTLE_SECONDS
                ):
                    continue
                last = newest
            gauge.is_unsettled = False
            if last:
                if not gauge.pace:
                    gauge.pace = Pace(last)
                    gauge.pace.newest = last.time if last.is_fresh else None
                since = _start_of_crossing(db, book, gauge, last) or now
                _judge(book, gauge, last, min(since, now), is_news=now - last.time < NEWS_SECONDS)
                if gauge.has_new_history:
                    _date_crossing(db, book, gauge, last, now)
            gauge.has_new_history = False


def _take(db: Database, book: Book, gauge: Gauge, reading: Reading) -> None:
    pace = gauge.pace = gauge.pace or Pace(reading)
    is_late = pace.newest is not None and reading.time < pace.newest
    follows_backfill = pace.newest is None
    if not pace.counts(reading, bool(gauge.beyond(reading.value))):
        gauge.is_unsettled = True
        gauge.has_new_history |= reading.delay > FRESH_SECONDS
    elif is_late or not -FUTURE_SECONDS <= reading.delay <= 7 * DAY:  # its clock is in doubt
        _judge(book, gauge, reading, reading.received)
    else:
        start = _start_of_crossing(db, book, gauge, reading) if follows_backfill else None
        _judge(book, gauge, reading, min(start or reading.time, reading.received))


def _judge(book: Book, gauge: Gauge, reading: Reading, when: float, is_news: bool = True) -> None:
    gauge.last, series, beyond = reading, gauge.series, gauge.beyond(reading.value)
    for side, limit in gauge.limits().items():
        key = "limit", side, series.node, series.id
        if side != beyond and key not in book.open:
            continue
        way = _SIDES[side][0] if side == beyond else "back within"
        words = f"{gauge.amount(reading.value)} is {way} its {side} limit of {gauge.amount(limit)}."
        if side == beyond:
            trouble = trouble_of(series, "limit", words, when, subject=side, alarm=int(is_news))
            trouble.reading, trouble.value, trouble.measured = (
                reading.id,
                reading.value,
                reading.time,
            )
            book.hold(trouble)
        else:
            book.end(key, when, words)


def _date_crossing(db: Database, book: Book, gauge: Gauge, last: Reading, now: float) -> None:
    """A service's history often follows its live reading. A doubtful clock dates nothing."""
    series, side = gauge.series, gauge.beyond(last.value)
    if side and last.is_fresh and (start := _first_beyond(db, gauge, side, last)):
        book.move_start(("limit", side, series.node, series.id), min(start, now))


def _start_of_crossing(db: Database, book: Book, gauge: Gauge, last: Reading) -> float | None:
    """None unless the `last` is beyond a limit, and no trouble says so yet."""
    series, side = gauge.series, gauge.beyond(last.value)
    if not side or ("limit", side, series.node, series.id) in book.open:
        return None
    return _first_beyond(db, gauge, side, last)


def _first_beyond(db: Database, gauge: Gauge, side: str, last: Reading) -> float | None:
    """The time of the first of the numbers that have been beyond the limit up to the `last`."""
    numbers = gauge.series.id, gauge.series.id
    within = db.value(
        f"SELECT r.time {_NUMBERS} AND {VALUE} {_SIDES[side][1]} ? AND r.time < ?"
        " ORDER BY r.time DESC LIMIT 1",
        *numbers,
        gauge.limits()[side],
        last.time,
    )
    first = f"SELECT r.time {_NUMBERS} AND r.time > ? ORDER BY r.time LIMIT 1"
    start: float | None = db.value(first, *numbers, -1e18 if within is None else within)
    return start


def _is_in_service(db: Database, series: int | None) -> bool:
    state = db.value("SELECT series_state FROM series_status WHERE series_id = ?", series)
    return state not in (None, "retired", "revoked")
