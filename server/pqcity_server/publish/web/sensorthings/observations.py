"""Finds a page of Observations, one window of the store at a time."""

import time
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from msgspec import DecodeError, json
from werkzeug.exceptions import BadRequest

from ....store import Database, Row, marks
from ... import scan
from ...scan import FAR, Span
from .filters import Condition, all_of, any_of

MAX_SKIP = 100_000
TRIAL_WINDOWS = 10  # by id, which often fill a page in that order, before all is searched by time
ROWS_AT_ONCE = 25  # a reading can be a megabyte
_SORTED = {"r.value": "coalesce(r.value, -1.7976931348623157e308)"}  # what is no number is least

Order = list[tuple[str, bool]]


def find(db: Database, where: Condition, order: Order, limit: int, deadline: float) -> list[Row]:
    """The first `limit` in order. Each is its values of the order's columns, and then its id."""
    columns = ", ".join(_SORTED.get(column, column) for column, _ in order)
    terms = ", ".join(f"{n} DESC" if falls else str(n) for n, (_, falls) in enumerate(order, 1))
    (first, backwards), walked = order[0], _walked(where, order[0][0])

    def search(window: scan.Window, most: int) -> list[Row]:
        query = f"SELECT {columns}, r.id FROM reading r WHERE {window[0]} ORDER BY {terms} LIMIT ?"
        return db.rows(query, *window[1], most)

    found: list[Row] = []
    if first in (walked, "r.id"):
        windows = _windows(db, where, first, backwards, deadline)
        for window in islice(windows, None if first == walked else TRIAL_WINDOWS):
            found += search(window, limit - len(found))
            if len(found) == limit:
                break
        if first == walked or len(found) == limit:
            return found
    found = []
    for window in _windows(db, where, walked, backwards, deadline):  # any may hold the first
        found += search(window, limit)
        for index in reversed(range(len(order))):
            found.sort(key=itemgetter(index), reverse=order[index][1])
        del found[limit:]
    return found


def count(db: Database, where: Condition, deadline: float) -> int:
    windows = _windows(db, where, _walked(where, "r.time"), False, deadline)
    return sum(db.value(f"SELECT count(*) FROM reading r WHERE {w}", *v) for w, v in windows)


def load(db: Database, ids: list[int]) -> Iterator[Row]:
    """Each is (id, series_id, key, time, text). Retention may have taken some since `find`."""
    for start in range(0, len(ids), ROWS_AT_ONCE):
        some = ids[start : start + ROWS_AT_ONCE]
        query = f"SELECT id, series_id, key, time, json FROM reading_text WHERE id IN {marks(some)}"
        rows = {row[0]: row for row in db.rows(query, *some)}
        yield from (rows[id] for id in some if id in rows)


def token(found: Row) -> str:
    return json.encode(found[:-1]).decode()


def after(token: str, order: Order) -> Condition:
    """What follows the row that `token` was made from, whatever has been stored since."""
    try:
        last = json.decode(token, type=list[int | float])
    except DecodeError:
        last = []
    if len(last) != len(order) or any(isinstance(v, int) and abs(v) > FAR for v in last):
        raise BadRequest("This $skiptoken is not from an @iot.nextLink of this query.")
    ties: list[Condition] = []
    ways = []
    for (column, falls), value in zip(order, last, strict=True):
        sql = _SORTED.get(column, column)
        ways.append(all_of(*ties, Condition(f"{sql} {'<' if falls else '>'} ?", (value,))))
        ties.append(Condition(f"{sql} = ?", (value,)))
    first, falls = order[0]
    rest = Span().both(Span(high=last[0]) if falls else Span(low=last[0]))
    return any_of(*ways)._replace(
        times=rest if first == "r.time" else Span(), ids=rest if first == "r.id" else Span()
    )


def _walked(where: Condition, first: str) -> str:
    """The index on time also has each reading's series and value, so it is the quicker walk."""
    few_ids = where.ids.high - where.ids.low < scan.WINDOW
    narrowed = where.series_ids is not None or where.times != Span()
    return "r.id" if few_ids or (first == "r.id" and not narrowed) else "r.time"


def _windows(
    db: Database, where: Condition, walked: str, backwards: bool, deadline: float
) -> Iterator[scan.Window]:
    # Adding 0 hides a column from the planner, which could prefer its index to the window's.
    sql = where.sql.replace("r.time", "r.time + 0").replace("r.id", "r.id + 0")
    if walked == "r.id":
        windows = scan.by_id(db, where.ids, backwards)
        sql += " AND r.time + 0 IS NOT NULL"
    else:
        windows = scan.by_time(db, where.times, backwards, where.series_ids)
    for window, ends in windows:
        if time.monotonic() > deadline:
            raise BadRequest("This query searches too much. Narrow it by phenomenonTime.")
        yield f"{window} AND {sql}", (*ends, *where.values)
