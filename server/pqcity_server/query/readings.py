"""Whole readings, and which series have any."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pqcity_core.overlay import FAR, Flag

from ..config.selection import Selection
from ..store import IDS_A_BATCH, Database, placeholders
from ..store.rollups import HOUR
from ..store.values import FLAG, MARK_REASON, VALUE
from . import paging, series
from .conditions import FOR_VALUE, of_lines
from .series import Series
from .slices import id_list

ROWS_AT_ONCE = 50  # a reading can be a megabyte
_READINGS = f"""SELECT r.id, r.series_id, r.key, r.time, {VALUE},
        (SELECT time FROM batch WHERE id = r.id / {IDS_A_BATCH}), r.json, r.state = 1,
        r.value, {FLAG}, {MARK_REASON}
    FROM reading_text r {FOR_VALUE} WHERE r.id IN """


class Reading(NamedTuple):
    id: int
    series: Series  # the one that signed it
    line: Series  # the latest that continues that one, whose name, unit and district it takes
    observation_id: str
    time: float | None
    value: float | None
    received: float
    text: str  # as the source wrote it
    is_current: bool
    raw_value: float | None  # its result as a number
    flag: Flag | None  # why its value is not that
    mark_reason: str | None

    @property
    def is_overlaid(self) -> bool:
        """Whether a calibration, a valid range or a mark has changed its value."""
        return self.flag not in (None, "no_data")


def load(
    db: Database, ids: Sequence[int], known: dict[int, Series] | None = None
) -> Iterator[Reading]:
    """In the order of `ids`, current or not. One that has been removed meanwhile is left out.
    `known` keeps the series from call to call."""
    known = {} if known is None else known
    for start in range(0, len(ids), ROWS_AT_ONCE):
        some = ids[start : start + ROWS_AT_ONCE]
        rows = {id: rest for id, *rest in db.rows(_READINGS + placeholders(some), *some)}
        own = _remember(db, {series_id for series_id, *_ in rows.values()}, known)
        _remember(db, {each.line for each in own}, known)
        for id in filter(rows.__contains__, some):
            series_id, *columns = rows[id]
            if (signer := known.get(series_id)) is not None:
                yield Reading(id, signer, known.get(signer.line, signer), *columns)


def _remember(db: Database, ids: set[int], known: dict[int, Series]) -> list[Series]:
    if new := [id for id in ids if id not in known]:
        known |= {each.id: each for each in series.load(db, new)}
    return [known[id] for id in ids if id in known]


def within(db: Database, ids: Collection[int] | None, selection: Selection) -> Iterator[Reading]:
    """Those of these whole lines in the selection's range. They come in order of time if it has a
    range, and otherwise of arrival."""
    where, known = of_lines(db, ids, selection.since, selection.until), dict[int, Series]()
    for samples in paging.stream(db, where, by_time=selection.limits_time()):
        yield from load(db, [each.id for each in samples], known)


def series_with_any(db: Database, ids: Collection[int] | None, selection: Selection) -> set[int]:
    """Those of `ids` that have a reading in the selection's range."""
    ends = {"AND time >= ?": selection.since, "AND time < ?": selection.until}
    given = {sql: end for sql, end in ends.items() if end is not None}
    query = (
        "SELECT id FROM series_info s WHERE (SELECT 1 FROM reading"
        f" WHERE state = 1 AND series_id = s.id {' '.join(given)} ORDER BY time LIMIT 1) = 1"
    )
    among = "" if ids is None else f" AND s.id IN {id_list(ids)}"
    return {id for (id,) in db.rows(query + among, *given.values())}


def continued_with_any(db: Database, some: Collection[Series], of: Selection) -> list[Series]:
    """Those that these continue, and that have readings in the range, or means of expired ones."""
    if not (earlier := series.continued_by(db, some)):
        return []
    ids = [each.id for each in earlier]
    since = -FAR if of.since is None else of.since - HOUR
    query = "SELECT DISTINCT series_id FROM expired_keys WHERE hour > ? AND hour < ?"
    until = FAR if of.until is None else of.until
    expired = db.rows(f"{query} AND series_id IN {id_list(ids)}", since, until)
    found = series_with_any(db, ids, of) | {id for (id,) in expired}
    return [each for each in earlier if each.id in found]


def misdated(
    db: Database, line: int, after: float | None, most: int
) -> tuple[int, Iterator[Reading]]:
    """How many of a line's readings lie after this time, or with None have none, and a few."""
    condition, values = ("IS NULL", ()) if after is None else ("> ?", (after,))
    where = f"FROM line_reading WHERE line = ? AND time {condition}"
    count = db.value(f"SELECT count(*) {where}", line, *values)
    rows = db.rows(f"SELECT id {where} LIMIT {most}", line, *values) if count else []
    return count, load(db, [id for (id,) in rows])
