"""A filter on Observations, as SQL. Nothing that a client wrote becomes part of its text."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

from werkzeug.exceptions import BadRequest

from ...scan import FAR, Range, Span, id_list
from .expressions import Call, Expression, Literal, Property, is_about_readings
from .filters import joined

MAX_LISTED_SERIES = 200_000  # in all the parts of one filter
# Of `reading r` and `series_info s`. See `scan` for the additions of 0.
COLUMNS = {
    "id": "r.id + 0",
    "phenomenonTime": "r.time + 0",
    "result": "nullif(r.value, s.no_data)",
}
_OPERATORS = {"eq": "=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class Condition(NamedTuple):
    """A reading matches if it is in the range and `sql` holds. The range's spans only save work:
    `sql` implies them."""

    sql: str = "1 = 1"
    values: tuple[Any, ...] = ()
    range: Range = Range()

    def whole_sql(self) -> str:
        if self.range.series_ids is None:
            return self.sql
        return f"({self.sql} AND r.series_id + 0 IN {id_list(self.range.series_ids)})"


def from_filter(test: Expression, passing: Callable[[Expression], Iterable[int]]) -> Condition:
    """`passing` gives the ids of the series that pass a part of the test."""
    listed = 0

    def convert(part: Expression) -> Condition:
        nonlocal listed
        if not (isinstance(part, Call) and is_about_readings(part)):
            ids = frozenset(passing(part))
            if (listed := listed + len(ids)) > MAX_LISTED_SERIES:
                raise BadRequest("$filter chooses too many Datastreams. Narrow it, or split it.")
            return Condition(range=Range(series_ids=ids))
        match part.name, part.arguments:
            case "not", (inner,):
                # A comparison with what is missing is false, so its negation is true.
                negated = convert(inner)
                return Condition(f"({negated.whole_sql()}) IS NOT TRUE", negated.values)
            case "is null", (Property(path=(name,)),):
                return Condition(f"{COLUMNS[name]} IS NULL")
            case operator, (Property(path=(name,)), Literal(value=value)):
                return _comparison(name, _OPERATORS[operator], value + 0)  # true is 1
        parts = [each for each in part.arguments if is_about_readings(each)]
        if others := [each for each in part.arguments if not is_about_readings(each)]:
            parts.append(joined(part.name, others))  # so that the series are read only once
        return (all_of if part.name == "and" else any_of)(*map(convert, parts))

    return convert(test)


def all_of(*parts: Condition) -> Condition:
    times, ids, series = zip(*(part.range for part in parts), strict=True)
    named = [frozenset(each) for each in series if each is not None]
    return Condition(
        f"({' AND '.join(part.sql for part in parts)})",
        tuple(value for part in parts for value in part.values),
        Range(
            reduce(Span.intersection, times),
            reduce(Span.intersection, ids),
            frozenset.intersection(*named) if named else None,
        ),
    )


def any_of(*parts: Condition) -> Condition:
    times, ids, series = zip(*(part.range for part in parts), strict=True)
    return Condition(
        f"({' OR '.join(part.whole_sql() for part in parts)})",
        tuple(value for part in parts for value in part.values),
        Range(
            reduce(Span.hull, times),
            reduce(Span.hull, ids),
            None if None in series else frozenset().union(*series),
        ),
    )


def bounded(name: str, operator: str, value: float) -> Range:
    """Holds every reading whose property compares so with the value."""
    end = max(-FAR, min(FAR, value))
    span = Span(-FAR if "<" in operator else end, FAR if ">" in operator else end)
    return {"phenomenonTime": Range(times=span), "id": Range(ids=span)}.get(name, Range())


def _comparison(name: str, operator: str, value: float) -> Condition:
    return Condition(f"{COLUMNS[name]} {operator} ?", (value,), bounded(name, operator, value))
