"""Readings and means as tables for people, with times in the city's zone."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta, tzinfo
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.tabular import EPOCH, timestamp

from ...store import Database
from . import rows, selection
from .means import Means, Period
from .selection import Selection

MAX_COLUMNS = 16_384  # of a spreadsheet
Cell = date | float | str | None  # a `datetime` is a `date`, and has no zone here
_ABOUT = ("Property", "District", "Node", "Source", "Series", "Node label")


class Layout(NamedTuple):
    zone: tzinfo
    wide: bool = False  # a column for each series
    means: Period | None = None


class Table(NamedTuple):
    title: str
    rows: Iterable[Sequence[Cell]]
    # The headings: of the columns before those of numbers, of those, and of the rest.
    before: Collection[str]
    numbers: Collection[str]
    after: Collection[str] = ()

    def header(self) -> list[str]:
        return [*self.before, *self.numbers, *self.after]


class _Series(NamedTuple):
    line: int
    no_data: float | None
    name: str
    unit: str | None
    property: str | None  # from here on, as in `_ABOUT`
    district: str | None
    node: str
    source: str
    series: str
    node_label: str | None


def table(db: Database, chosen: Selection, layout: Layout) -> Table:
    ids = selection.series_ids(db, chosen)
    series = {
        row[0]: _Series(*row[1:])
        for row in db.rows(
            "SELECT id, line, no_data, coalesce(name, coalesce(node_label, node) || ' ' || series),"
            " unit, property, district, node, source, series, node_label FROM series"
        )
        if ids is None or row[0] in ids
    }
    if layout.means:
        return _of_means(Means(db, ids, chosen.times(), layout.means, layout.zone), series, layout)
    readings = _readings(db, chosen, ids, series)
    when = [f"Time ({layout.zone})", "UTC offset"]
    if layout.wide:
        columns = _columns(series, _lines_with_readings(db, chosen))
        return Table("Readings", _pivoted(readings, columns, layout), when, columns.values())
    cells = (
        (*_local(time, layout.zone), s.name, value, s.unit, text, *s[4:])
        for time, line, value, text in readings
        for s in [series[line]]
    )
    return Table("Readings", cells, [*when, "Name"], ["Value"], ["Unit", "Text", *_ABOUT])


def _of_means(means: Means, series: dict[int, _Series], layout: Layout) -> Table:
    daily = layout.means == "day"
    title = "Daily means" if daily else "Hourly means"
    when = [f"Day ({layout.zone})"] if daily else [f"Hour from ({layout.zone})", "UTC offset"]

    def start(time: int) -> Sequence[Cell]:
        if daily:
            return [(EPOCH + timedelta(seconds=time)).astimezone(layout.zone).date()]
        return _local(time, layout.zone)

    if layout.wide:
        columns = _columns(series, means.lines())
        wide = (
            (*start(time), *(of[line].mean() if line in of else None for line in columns))
            for time, of in means
        )
        return Table(title, wide, when, columns.values())
    long = (
        (*start(time), s.name, f.numbers, f.low, f.high, f.mean(), *s[3:])
        for time, of in means
        for s, f in sorted(
            ((series[line], f) for line, f in of.items() if line in series),
            key=lambda pair: _by_name(pair[0]),
        )
    )
    figures = ["Readings", "Minimum", "Maximum", "Mean"]
    return Table(title, long, [*when, "Name"], figures, ["Unit", *_ABOUT])


_Reading = tuple[float | None, int, float | None, str | None]


def _readings(
    db: Database, chosen: Selection, ids: Collection[int] | None, series: dict[int, _Series]
) -> Iterator[_Reading]:
    """Each is a time, a line, a value, and the result if it is no number. Those with no time come
    last. A series that began after the export did is left out."""
    timeless = () if chosen.limits_time() else selection.timeless(db, ids)
    for window in chain(selection.windows(db, chosen, ids, by_time=True), timeless):
        texts = rows.readings(db, [row[0] for row in window if row[3] is None])
        waiting = next(texts, None)
        for id, series_id, time, value in window:
            text = None
            if waiting and waiting.id == id:
                text = rows.result(waiting.text) if rows.members(waiting.text) else waiting.text
                waiting = next(texts, None)
            if (own := series.get(series_id)) is not None:
                yield time, own.line, None if value == own.no_data else value, text


def _pivoted(
    readings: Iterable[_Reading], columns: Collection[int], layout: Layout
) -> Iterator[Sequence[Cell]]:
    """A row for each time, and a further one where a series has two readings at that time."""
    for time, tied in groupby(readings, key=itemgetter(0)):
        row: dict[int, Cell] = {}
        for _, line, value, text in tied:
            if line in row:
                yield *_local(time, layout.zone), *map(row.get, columns)
                row = {}
            row[line] = text if value is None else value
        yield *_local(time, layout.zone), *map(row.get, columns)


def _lines_with_readings(db: Database, chosen: Selection) -> set[int]:
    within = "AND time BETWEEN ? AND ?" if chosen.limits_time() else ""
    query = (
        "SELECT coalesce(s.line, s.id) FROM series_info s WHERE (SELECT 1 FROM reading"
        f" WHERE state = 1 AND series_id = s.id {within} ORDER BY time LIMIT 1) = 1"
    )
    return {line for (line,) in db.rows(query, *(chosen.times() if within else ()))}


def _columns(series: dict[int, _Series], lines: set[int]) -> dict[int, str]:
    """Each line's heading. Namesakes also show where they come from."""
    shown = sorted((series[line] for line in lines if line in series), key=_by_name)
    if len(shown) > MAX_COLUMNS - 2:
        raise PqcityError(
            f"A sheet has no room for {len(shown):,} columns."
            " Choose series with --district, --node or --series."
        )
    headings = {s.line: f"{s.name} ({s.unit})" if s.unit else s.name for s in shown}
    for origin in ("{0.node} {0.series}", "{0.source}"):
        uses = Counter(headings.values())
        for s in shown:
            headings[s.line] += f", {origin.format(s)}" if uses[headings[s.line]] > 1 else ""
    return headings


def _by_name(series: _Series) -> tuple[str, int]:
    return series.name.casefold(), series.line


def _local(time: float | None, zone: tzinfo) -> tuple[Cell, Cell]:
    """The clock's time, and the offset that tells apart the two hours when clocks go back."""
    if time is None:
        return None, None
    try:
        moment = (EPOCH + timedelta(seconds=time)).astimezone(zone)
    except OverflowError:
        return timestamp(time), None
    offset = f"{moment:%z}"
    return moment.replace(tzinfo=None), f"UTC{offset[:3]}:{offset[3:5]}"
