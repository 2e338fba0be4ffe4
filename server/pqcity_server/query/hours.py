"""The figures of the lines whose means `line_hourly` does not give.

Those have an overlay, another kind of mean, or windows' statistics. An hour that is stale is worked
out here, so no answer waits for the server or rests on an overlay that has been changed.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import TypeVar

from ..store import Database, figures
from ..store.rollups import HOUR
from ..store.sums import Figures, Sample
from .slices import id_list

K = TypeVar("K", bound=Hashable)
_SUMS = ", ".join(
    {"low": "min(low)", "high": "max(high)"}.get(column, f"sum({column})")
    for column in figures.COLUMNS
)
_IN_HOURS = "hour >= ? AND hour < ? AND series_id IN"


def with_figures(db: Database, ids: Collection[int] | None) -> dict[int, int]:
    """The line of each of these series that has figures."""
    query = "SELECT id, coalesce(line, id) FROM series_info WHERE has_figures = 1"
    return dict(db.rows(query if ids is None else f"{query} AND id IN {id_list(ids)}"))


def stale(db: Database, ids: Collection[int]) -> dict[int, tuple[int, int]]:
    """The range of hours that wait to be worked out again, for each of these series with any."""
    rows = db.rows(
        "SELECT id, stale_since, stale_until FROM series_info"
        " WHERE stale_since IS NOT NULL AND has_figures + 0 = 1"
    )
    return {id: (since, until) for id, since, until in rows if id in ids}


def summed(
    db: Database, lines: dict[int, int], first: int, end: int, *, with_stale: bool = True
) -> dict[int, Figures]:
    """By line, of the hours from `first` on and before `end`. `lines` is from `with_figures`."""
    found: dict[int, Figures] = {}
    for line, _, each in _read(db, lines, first, end, "0", with_stale):
        found[line] = found[line].plus(each) if line in found else each
    return found


def each_hour(
    db: Database, lines: dict[int, int], first: int, end: int, *, with_stale: bool = True
) -> Iterator[tuple[int, int, Figures]]:
    """A line, an hour and its figures, in no order. Where one series of a line takes over from
    another, their hour comes twice."""
    return _read(db, lines, first, end, "hour", with_stale)


def _read(
    db: Database, lines: dict[int, int], first: int, end: int, hour: str, with_stale: bool
) -> Iterator[tuple[int, int, Figures]]:
    if not lines or first >= end:
        return
    select = f"SELECT line, {hour} + 0, mean_kind, {_SUMS} FROM line_figure WHERE {_IN_HOURS}"
    waiting = stale(db, lines)
    ready = [(lines.keys() - waiting.keys(), first, end)]
    for id, (since, until) in waiting.items():
        ready += [({id}, first, min(end, since)), ({id}, max(first, until), end)]
    for ids, *ends in ready:
        if ends[0] < ends[1]:
            rows = db.rows(f"{select} {id_list(ids)} GROUP BY 1, 2, 3", *ends)
            yield from ((line, start, _figures(kind, sums)) for line, start, kind, *sums in rows)
    for id, (since, until) in waiting.items() if with_stale else ():
        query = f"SELECT hour FROM line_hourly WHERE {_IN_HOURS} (?)"
        for (start,) in db.rows(query, max(first, since), min(end, until), id):
            for each in figures.work_out(db, id, start, start + HOUR).values():
                yield lines[id], start, each


def _figures(kind: str, sums: list[float | None]) -> Figures:
    found = Figures._make([*sums, kind])
    return found if found.numbers else found._replace(low=Figures().low, high=Figures().high)


def of_readings(
    db: Database, lines: dict[int, int], since: float, until: float, group: Callable[[float], K]
) -> Iterator[tuple[int, K, list[Sample], Figures]]:
    """From the stored readings in the range: a line, the group of some times, their samples and
    their figures. A group comes once for each series of the line."""
    for id, recipe in figures.recipes(db, lines, since, until).items():
        query = (
            f"SELECT time, raw_value, {'json' if recipe.statistic else 'NULL'} FROM line_reading"
            " WHERE series_id = ? AND time >= ? AND time < ?"
        )
        groups = defaultdict[K, list[Sample]](list)
        for each in figures.samples_of(recipe, db.rows(query, id, since, until)):
            groups[group(each.time)].append(each)
        yield from ((lines[id], key, some, recipe.figures(some)) for key, some in groups.items())
