"""Finds the Observations that a request asks for, one window of the store at a time."""

from collections.abc import Iterator
from itertools import cycle
from operator import itemgetter
from typing import TypeVar

from msgspec import DecodeError, json
from werkzeug.exceptions import BadRequest

from ....store import Database, Row, marks
from ... import scan
from ...scan import FAR, Range, Span
from .budget import Budget
from .conditions import COLUMNS, Condition, all_of, any_of, bounded, from_filter
from .options import Options, Order
from .series import Found, SeriesFinder

T = TypeVar("T")
MAX_SKIP = 100_000
ROWS_AT_ONCE = 25  # a reading can be a megabyte
# A result that is no number is least.
_SORTED = COLUMNS | {"result": f"coalesce({COLUMNS['result']}, -1.7976931348623157e308)"}
_NO_DATA = "LEFT JOIN series_info s ON s.id = r.series_id AND s.no_data IS NOT NULL"


class ObservationFinder:
    """For one request."""

    def __init__(self, db: Database, budget: Budget, series: SeriesFinder) -> None:
        self._db, self._budget, self._series = db, budget, series

    def load(self, ids: list[int]) -> Iterator[Row]:
        """Each that is still current, as (id, series_id, key, time, text), in the same order."""
        query = "SELECT id, series_id, key, time, json FROM reading_text WHERE state + 0 = 1"
        for start in range(0, len(ids), ROWS_AT_ONCE):
            some = ids[start : start + ROWS_AT_ONCE]
            rows = self._db.rows(f"{query} AND id IN {marks(some)}", *some)
            timed = {row[0]: row for row in rows if row[3] is not None}
            yield from (timed[id] for id in some if id in timed)

    def page(self, series_id: int | None, chosen: Options) -> Found:
        if chosen.skip > MAX_SKIP:
            raise BadRequest(f"$skip is at most {MAX_SKIP:,}. Follow @iot.nextLink.")
        where = Condition(range=Range(series_ids=None if series_id is None else [series_id]))
        if chosen.filter:
            passing = lambda test: (s.id for s in self._series.matching(test, series_id))  # noqa: E731
            where = all_of(where, from_filter(chosen.filter, passing))
        count = self._count(where) if chosen.counted else None
        if "$skiptoken" in chosen.written:
            where = all_of(where, _after(chosen.written["$skiptoken"], chosen.order))
        found = self._first(where, chosen.order, chosen.skip + chosen.top + 1) if chosen.top else []
        onwards = {
            row[-1]: {"$skiptoken": json.encode(row[:-1]).decode()} for row in found[chosen.skip :]
        }
        return Found(count, self.load(list(onwards)), onwards)

    def _count(self, where: Condition) -> int:
        def count(walked: str) -> Iterator[int | None]:
            total = 0
            for rows in self._search("count(*)", "", where, walked, False, FAR):
                total += rows[0][0]
                yield None
            yield total

        return _quickest([count(walked) for walked in _walks(where, "")])

    def _first(self, where: Condition, order: Order, limit: int) -> list[Row]:
        """Each is its values of the order's properties, and then its id."""
        columns = ", ".join([*(_SORTED[by.path[0]] for by, _ in order), "r.id"])
        terms = ", ".join(f"{n} DESC" if down else str(n) for n, (_, down) in enumerate(order, 1))
        ending, leading, backwards = f"ORDER BY {terms} LIMIT {limit}", order[0][0], order[0][1]

        def search(walked: str) -> Iterator[list[Row] | None]:
            in_order, found = leading.path == (walked,), list[Row]()
            size = limit if in_order else FAR
            for rows in self._search(columns, ending, where, walked, backwards, size):
                found += rows
                for at in [] if in_order else reversed(range(len(order))):
                    found.sort(key=itemgetter(at), reverse=order[at][1])
                del found[limit:]
                if in_order and len(found) == limit:
                    break
                yield None
            yield found

        return _quickest([search(walked) for walked in _walks(where, leading.path[0])])

    def _search(
        self, columns: str, ending: str, where: Condition, walked: str, backwards: bool, size: int
    ) -> Iterator[list[Row]]:
        if where.range.series_ids is not None and not where.range.series_ids:
            return
        join = _NO_DATA if "s.no_data" in columns + where.sql else ""
        walk = scan.by_id if walked == "id" else scan.by_time
        for window, ends in walk(self._db, where.range, backwards, size):
            self._budget.check()
            yield self._db.rows(
                f"SELECT {columns} FROM reading r {join}"
                f" WHERE {window} AND r.time + 0 IS NOT NULL AND {where.sql} {ending}",
                *(*ends, *where.values),
            )


def _walks(where: Condition, leading: str) -> list[str]:
    """By time, by id, or both where either may be far quicker. The likelier comes first."""
    times, ids, series_ids = where.range
    if leading == "id":
        return ["id", *["phenomenonTime"] * (times != Span() or series_ids is not None)]
    return ["phenomenonTime", *["id"] * (ids != Span())]


def _quickest(searches: list[Iterator[T | None]]) -> T:
    """Each gives None after every window, and at last the same answer. They take turns."""
    return next(answer for search in cycle(searches) if (answer := next(search)) is not None)


def _after(token: str, order: Order) -> Condition:
    """What follows the row that `token` was made from, whatever has been stored since."""
    try:
        last = json.decode(token, type=list[int | float])
    except DecodeError:
        last = []
    if len(last) != len(order) or any(isinstance(v, int) and abs(v) > FAR for v in last):
        raise BadRequest("This $skiptoken is not from an @iot.nextLink of this query.")
    ties: list[Condition] = []
    ways = []
    for (by, descending), value in zip(order, last, strict=True):
        sql = _SORTED[by.path[0]]
        ways.append(all_of(*ties, Condition(f"{sql} {'<' if descending else '>'} ?", (value,))))
        ties.append(Condition(f"{sql} = ?", (value,)))
    by, descending = order[0]
    return any_of(*ways)._replace(range=bounded(by.path[0], "<" if descending else ">", last[0]))
