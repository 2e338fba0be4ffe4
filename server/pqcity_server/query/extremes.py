"""When a line had its lowest and its highest value."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..store import Database
from ..store.rollups import HOUR
from . import means
from .limits import ROUNDING
from .means import Figures
from .series import Series

_EXTREME = """SELECT value, time FROM line_reading WHERE line = ? AND time >= ? AND time < ?
    AND value IS NOT NULL ORDER BY abs(value - ?), time LIMIT 1"""


class Extreme(NamedTuple):
    value: float
    time: float  # of the first reading that has it
    is_exact: bool  # if not, retention has left only the start of its hour


def of(
    db: Database,
    line: Series,
    figures: Figures | None,
    since: float,
    until: float,
    hours: Mapping[int, Figures] | None = None,
) -> tuple[Extreme, Extreme] | tuple[None, None]:
    """`figures` are those of the range. A caller that has its `hours` saves a query."""
    if not (figures and figures.numbers):
        return None, None
    if hours is None:
        hours = means.by_hour(db, line.part_ids(), int(since // HOUR) * HOUR, math.ceil(until))
    return (
        _find(db, line, figures.low, since, until, hours),
        _find(db, line, figures.high, since, until, hours),
    )


def _find(
    db: Database,
    line: Series,
    value: float,
    since: float,
    until: float,
    hours: Mapping[int, Figures],
) -> Extreme:
    """Only an hour at the range's edge can reach the value and not have it."""
    near, inside = abs(value) * ROUNDING, None
    for hour, figures in hours.items():
        if figures.low - near <= value <= figures.high + near:
            start, end = max(hour, since), min(hour + HOUR, until)
            found = db.row(_EXTREME, line.id, start, end, value)
            if found and math.isclose(found[0], value):
                return Extreme(value, found[1], True)
            inside = start
            if end - start == HOUR:
                break
    return Extreme(value, since if inside is None else inside, False)
