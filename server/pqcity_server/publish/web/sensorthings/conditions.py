"""A filter on Observations, as a condition on readings."""

from collections.abc import Callable, Iterable

from werkzeug.exceptions import BadRequest

from ....query import conditions
from ....query.conditions import Column, Condition
from .expressions import (
    Call,
    Expression,
    Literal,
    Property,
    evaluator,
    is_about_features,
    is_about_readings,
)
from .filters import joined
from .model import OwnFeature

MAX_LISTED = 200_000  # series and readings, in all the parts of one filter
COLUMNS: dict[str, Column] = {"id": "id", "phenomenonTime": "time", "result": "value"}
_OPERATORS = {"eq": "=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}


def from_filter(
    test: Expression,
    passing: Callable[[Expression], Iterable[int]],
    features: Callable[[Condition], Iterable[OwnFeature]],
) -> Condition:
    """`passing` gives the ids of the series that pass a part of the test, and `features` those that
    the readings bring which meet a condition."""
    listed = 0

    def count(more: int, what: str) -> None:
        nonlocal listed
        if (listed := listed + more) > MAX_LISTED:
            raise BadRequest(f"$filter chooses too many {what}. Narrow it, or split it.")

    def by_series(part: Expression) -> Condition:
        count(len(ids := frozenset(passing(part))), "Datastreams")
        return conditions.of_series(ids)

    if not is_about_features(test):
        return _convert(test, by_series)
    # Only the bounds count: they are sound whatever stands for a part under a `not`.
    reach = _convert(test, lambda each: Condition() if is_about_features(each) else by_series(each))

    def by_place(part: Expression) -> Condition:
        """A reading's own feature counts in place of its series'."""
        usual = by_series(part)
        if not is_about_features(part):
            return usual
        passes, usually = evaluator(part), usual.bounds.series_ids or ()
        differing: dict[bool, list[int]] = {True: [], False: []}
        moving = set(usually)
        for each in features(conditions.within(reach.bounds)):
            if (passed := bool(passes(each))) != (each.series.id in usually):
                count(1, "places")
                differing[passed].append(each.reading.id)
                moving.add(each.series.id)
        kept = conditions.all_of(usual, conditions.negated(conditions.among(differing[False])))
        either = conditions.any_of(kept, conditions.among(differing[True]))
        return conditions.all_of(either, conditions.of_series(moving))

    return _convert(test, by_place)


def _convert(test: Expression, outside_sql: Callable[[Expression], Condition]) -> Condition:
    def convert(part: Expression) -> Condition:
        if not (isinstance(part, Call) and is_about_readings(part)):
            return outside_sql(part)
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
