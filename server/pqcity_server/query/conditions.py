"""Conditions on readings. Nothing that a client wrote becomes part of their SQL."""

from collections.abc import Collection
from functools import reduce
from typing import Any, Literal, NamedTuple

from ..store import Database
from ..store.values import VALUE
from .slices import FAR, Bounds, Span, id_list

Column = Literal["id", "time", "value"]
# What `VALUE` needs beside `reading r`. A series with nothing over it is as good as none.
FOR_VALUE = (
    "LEFT JOIN series_info s ON s.id = r.series_id AND (s.no_data IS NOT NULL OR s.overlaid = 1)"
)
# Stands in for `reading`. Spelling `VALUE` out in a condition would nest too deeply for SQLite.
VALUED = f"(SELECT r.id, r.series_id, r.state, r.time, {VALUE} AS value FROM reading r {FOR_VALUE})"
# Of `VALUED r`. See `slices` for the additions of 0.
COLUMNS: dict[Column, str] = {"id": "r.id + 0", "time": "r.time + 0", "value": "r.value"}


class Condition(NamedTuple):
    """A current reading matches if it is within the bounds and `sql` holds. The bounds' spans only
    save work: `sql` implies them."""

    sql: str = "1 = 1"
    values: tuple[Any, ...] = ()
    bounds: Bounds = Bounds()

    def whole_sql(self) -> str:
        if self.bounds.series_ids is None:
            return self.sql
        return f"({self.sql} AND r.series_id + 0 IN {id_list(self.bounds.series_ids)})"


def of_series(ids: Collection[int] | None) -> Condition:
    """None stands for all."""
    return Condition(bounds=Bounds(series_ids=ids))


def among(ids: Collection[int]) -> Condition:
    """The readings with these ids."""
    return Condition(f"{COLUMNS['id']} IN {id_list(ids)}" if ids else "1 = 0")


def within(bounds: Bounds) -> Condition:
    parts = [of_series(bounds.series_ids)]
    spans: dict[Column, Span] = {"time": bounds.times, "id": bounds.ids}
    for column, span in spans.items():
        if span != Span():
            parts += compare(column, ">=", span.low), compare(column, "<=", span.high)
    return all_of(*parts)


def of_lines(
    db: Database, ids: Collection[int] | None, since: float | None, until: float | None
) -> Condition:
    """The readings of these whole lines, from `since` on and before `until`. Where a series
    overlaps the one that continues it, `line_reading` says whose readings count."""
    parts = [of_series(ids)]
    parts += [] if since is None else [compare("time", ">=", since)]
    parts += [] if until is None else [compare("time", "<", until)]
    rows = db.rows("SELECT id FROM series_info WHERE line IS NOT NULL")
    if joined := [id for (id,) in rows if ids is None or id in ids]:
        kept = "(SELECT 1 FROM line_reading kept WHERE kept.id = r.id) = 1"
        parts.append(Condition(f"(r.series_id + 0 NOT IN {id_list(joined)} OR {kept})"))
    return all_of(*parts)


def compare(column: Column, operator: str, value: float) -> Condition:
    return Condition(f"{COLUMNS[column]} {operator} ?", (value,), bounded(column, operator, value))


def is_missing(column: Column) -> Condition:
    return Condition(f"{COLUMNS[column]} IS NULL")


def negated(condition: Condition) -> Condition:
    """A comparison with what is missing is false, so its negation is true."""
    return Condition(f"({condition.whole_sql()}) IS NOT TRUE", condition.values)


def all_of(*parts: Condition) -> Condition:
    times, ids, series = zip(*(part.bounds for part in parts), strict=True)
    named = [frozenset(each) for each in series if each is not None]
    return Condition(
        f"({' AND '.join(part.sql for part in parts)})",
        tuple(value for part in parts for value in part.values),
        Bounds(
            reduce(Span.intersection, times),
            reduce(Span.intersection, ids),
            frozenset.intersection(*named) if named else None,
        ),
    )


def any_of(*parts: Condition) -> Condition:
    times, ids, series = zip(*(part.bounds for part in parts), strict=True)
    return Condition(
        f"({' OR '.join(part.whole_sql() for part in parts)})",
        tuple(value for part in parts for value in part.values),
        Bounds(
            reduce(Span.hull, times),
            reduce(Span.hull, ids),
            None if None in series else frozenset().union(*series),
        ),
    )


def bounded(column: Column, operator: str, value: float) -> Bounds:
    """Holds every reading whose column compares so with the value."""
    end = max(-FAR, min(FAR, value))
    span = Span(-FAR if "<" in operator else end, FAR if ">" in operator else end)
    return {"time": Bounds(times=span), "id": Bounds(ids=span)}.get(column, Bounds())
