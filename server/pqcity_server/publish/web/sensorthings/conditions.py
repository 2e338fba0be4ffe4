"""A filter on Observations, as a condition on readings."""

from collections.abc import Callable, Iterable

from werkzeug.exceptions import BadRequest

from ....query import conditions
from ....query.conditions import Column, Condition
from .expressions import Call, Expression, Literal, Property, is_about_readings
from .filters import joined

MAX_LISTED_SERIES = 200_000  # in all the parts of one filter
COLUMNS: dict[str, Column] = {"id": "id", "phenomenonTime": "time", "result": "value"}
_OPERATORS = {"eq": "=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}


def from_filter(test: Expression, passing: Callable[[Expression], Iterable[int]]) -> Condition:
    """`passing` gives the ids of the series that pass a part of the test."""
    listed = 0

    def convert(part: Expression) -> Condition:
        nonlocal listed
        if not (isinstance(part, Call) and is_about_readings(part)):
            ids = frozenset(passing(part))
            if (listed := listed + len(ids)) > MAX_LISTED_SERIES:
                raise BadRequest("$filter chooses too many Datastreams. Narrow it, or split it.")
            return conditions.of_series(ids)
        match part.name, part.arguments:
            case "not", (inner,):
                return conditions.negated(convert(inner))
            case "is null", (Property(path=(name,)),):
                return conditions.is_missing(COLUMNS[name])
            case operator, (Property(path=(name,)), Literal(value=value)):
                number = value + 0  # true is 1
                return conditions.compare(COLUMNS[name], _OPERATORS[operator], number)
        parts = [each for each in part.arguments if is_about_readings(each)]
        if others := [each for each in part.arguments if not is_about_readings(each)]:
            parts.append(joined(part.name, others))  # so that the series are read only once
        join = conditions.all_of if part.name == "and" else conditions.any_of
        return join(*map(convert, parts))

    return convert(test)
