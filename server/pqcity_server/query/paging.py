"""Streams, pages and counts the current readings that meet a condition, a slice at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from operator import itemgetter
from typing import NamedTuple, TypeVar

from ..store import Database, Row
from . import slices
from .conditions import (
    COLUMNS,
    VALUED,
    Column,
    Condition,
    all_of,
    any_of,
    bounded,
)
from .slices import FAR, Span

T = TypeVar("T")
Order = Sequence[tuple[Column, bool]]  # each with whether it falls; the last is the id
Check = Callable[[], None]  # called before each slice, to raise if the search has taken too long
NEWEST_FIRST: Order = (("time", True), ("id", True))
# A result that is no number is least.
_SORTED = COLUMNS | {"value": "coalesce(r.value, -1.7976931348623157e308)"}
_SAMPLE = "r.id, r.series_id, r.time, r.value"
_DATED = Condition(f"{COLUMNS['time']} IS NOT NULL")


class Sample(NamedTuple):
    """A reading without its text."""

    id: int
    series_id: int
    time: float | None
    value: float | None


def stream(db: Database, where: Condition, *, by_time: bool) -> Iterator[list[Sample]]:
    """In order of arrival, or of time. Those with no time then come last."""
    ending = f"ORDER BY {COLUMNS['time']}, r.id" if by_time else "ORDER BY r.id"
    for rows in _search(db, _SAMPLE, ending, where, "time" if by_time else "id"):
        yield list(map(Sample._make, rows))
    query = (
        f"SELECT {_SAMPLE} FROM {VALUED} r WHERE r.state = 1 AND r.time IS NULL"
        f" AND r.id > ? AND {where.whole_sql()} ORDER BY r.id LIMIT {slices.SLICE}"
    )
    last, may_be_undated = 0, by_time and where.bounds.times == Span()
    while may_be_undated and (rows := db.rows(query, last, *where.values)):
        yield (samples := list(map(Sample._make, rows)))
        last = samples[-1].id


def page(
    db: Database,
    where: Condition,
    order: Order,
    limit: int,
    after: Sequence[float] | None = None,
    check: Check = lambda: None,
) -> dict[int, Row]:
    """The first readings that have a time. Each id has its place in the order, which as `after`
    leads to the readings that follow it, whatever has been stored since."""
    where = all_of(where, _DATED, *([] if after is None else [_after(after, order)]))
    columns = ", ".join([*(_SORTED[column] for column, _ in order), "r.id"])
    terms = ", ".join(f"{n} DESC" if falls else str(n) for n, (_, falls) in enumerate(order, 1))
    ending, (leading, backwards) = f"ORDER BY {terms} LIMIT {limit}", order[0]

    def search(walked: Column) -> Iterator[list[Row] | None]:
        in_order, found = leading == walked, list[Row]()
        size = limit if in_order else FAR
        for rows in _search(db, columns, ending, where, walked, backwards, size, check):
            found += rows
            for at in [] if in_order else reversed(range(len(order))):
                found.sort(key=itemgetter(at), reverse=order[at][1])
            del found[limit:]
            if in_order and len(found) == limit:
                break
            yield None
        yield found

    rows = _quickest([search(walked) for walked in _walks(where, leading)])
    return {row[-1]: row[:-1] for row in rows}


def count(db: Database, where: Condition, check: Check = lambda: None) -> int:
    """Of those that have a time."""

    def total(walked: Column) -> Iterator[int | None]:
        so_far = 0
        for ((more,),) in _search(db, "count(*)", "", all_of(where, _DATED), walked, check=check):
            so_far += more
            yield None
        yield so_far

    return _quickest([total(walked) for walked in _walks(where, "time")])


def _search(
    db: Database,
    columns: str,
    ending: str,
    where: Condition,
    walked: Column,
    backwards: bool = False,
    first: int = FAR,
    check: Check = lambda: None,
) -> Iterator[list[Row]]:
    if where.bounds.series_ids is not None and not where.bounds.series_ids:
        return
    table = VALUED if COLUMNS["value"] in columns + where.sql else "reading"
    walk = slices.by_id if walked == "id" else slices.by_time
    for within, ends in walk(db, where.bounds, backwards, first):
        check()
        query = f"SELECT {columns} FROM {table} r WHERE {within} AND {where.sql} {ending}"
        yield db.rows(query, *ends, *where.values)


def _walks(where: Condition, leading: Column) -> list[Column]:
    """By time, by id, or both where either may be far quicker. The likelier comes first."""
    times, ids, series_ids = where.bounds
    if leading == "id":
        return ["id", "time"] if times != Span() or series_ids is not None else ["id"]
    return ["time", "id"] if ids != Span() else ["time"]


def _quickest(searches: list[Iterator[T | None]]) -> T:
    """Each gives None after every slice, and at last the same answer. They take turns."""
    return next(answer for search in cycle(searches) if (answer := next(search)) is not None)


def _after(place: Sequence[float], order: Order) -> Condition:
    ties: list[Condition] = []
    ways = []
    for (column, falls), value in zip(order, place, strict=True):
        sql = _SORTED[column]
        ways.append(all_of(*ties, Condition(f"{sql} {'<' if falls else '>'} ?", (value,))))
        ties.append(Condition(f"{sql} = ?", (value,)))
    column, falls = order[0]
    return any_of(*ways)._replace(bounds=bounded(column, "<" if falls else ">", place[0]))
