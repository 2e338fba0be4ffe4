"""Readings and means as tables for people, with times in the city's zone."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta, tzinfo
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.tabular import EPOCH, timestamp

from ...config.selection import Selection
from ...query import paging, readings, series
from ...query.conditions import of_lines
from ...query.means import Mean, Means, Period
from ...query.series import Series
from ...store import Database
from . import rows

MAX_COLUMNS = 16_384  # of a spreadsheet
Cell = date | float | str | None  # a `datetime` is a `date`, and has no zone here
_ABOUT = ("Property", "District", "Node", "Source", "Series", "Node label")
_about = attrgetter("property", "district", "node", "source", "series", "node_label")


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


class _Result(NamedTuple):
    time: float | None
    line: Series
    value: float | None
    text: str | None  # the result, if it is no number


def table(db: Database, selection: Selection, layout: Layout) -> Table:
    ids = series.chosen_lines(db, selection)
    lines = {part.id: line for line in series.lines(db, ids) for part in line.parts()}
    if layout.means:
        return _of_means(Means(db, ids, selection, layout.means, layout.zone), lines, layout)
    results = _results(db, selection, ids, lines)
    when = [f"Time ({layout.zone})", "UTC offset"]
    if layout.wide:
        columns = _columns(lines, readings.series_with_any(db, ids, selection))
        return Table("Readings", _pivoted(results, columns, layout), when, columns.values())
    cells = (
        (*_local(time, layout.zone), _name(line), value, line.unit, text, *_about(line))
        for time, line, value, text in results
    )
    return Table("Readings", cells, [*when, "Name"], ["Value"], ["Unit", "Text", *_ABOUT])


def _of_means(means: Means, lines: dict[int, Series], layout: Layout) -> Table:
    daily = layout.means == "day"
    title = "Daily means" if daily else "Hourly means"
    when = [f"Day ({layout.zone})"] if daily else [f"Hour from ({layout.zone})", "UTC offset"]

    def start(time: int) -> Sequence[Cell]:
        if daily:
            return [(EPOCH + timedelta(seconds=time)).astimezone(layout.zone).date()]
        return _local(time, layout.zone)

    def long_row(line: Series, mean: Mean) -> Sequence[Cell]:
        figures = mean.figures.numbers, mean.figures.low, mean.figures.high, _rounded(mean)
        return _name(line), *figures, line.unit, *_about(line), _percent(mean)

    def wide_row(of: dict[int, Mean]) -> Iterator[Cell]:
        return (
            cell(of[id]) if id in of else None for cell in (_rounded, _percent) for id in columns
        )

    if layout.wide:
        columns = _columns(lines, means.lines(), each_takes=2)
        headings = [*columns.values(), *(f"Coverage (%) of {each}" for each in columns.values())]
        return Table(title, ((*start(time), *wide_row(of)) for time, of in means), when, headings)
    long = (
        (*start(time), *long_row(line, of[line.id]))
        for time, of in means
        for line in sorted((lines[id] for id in of if id in lines), key=_by_name)
    )
    figures = ["Readings", "Minimum", "Maximum", "Mean"]
    return Table(title, long, [*when, "Name"], figures, ["Unit", *_ABOUT, "Coverage (%)"])


def _rounded(mean: Mean) -> float:
    """To six significant digits, or to three decimals if that is finer."""
    value = mean.figures.mean()
    return round(value, 3) if abs(value) >= 100 else float(f"{value:.6g}")


def _percent(mean: Mean) -> float | None:
    return None if mean.coverage is None else float(f"{100 * mean.coverage:.3g}")


def _results(
    db: Database, selection: Selection, ids: Collection[int] | None, lines: dict[int, Series]
) -> Iterator[_Result]:
    """A series that began after the export did is left out."""
    where = of_lines(db, ids, selection.since, selection.until)
    for samples in paging.stream(db, where, by_time=True):
        texts = readings.load(db, [each.id for each in samples if each.value is None])
        waiting = next(texts, None)
        for id, series_id, time, value in samples:
            text = None
            if waiting and waiting.id == id:
                text = None if waiting.is_no_data else rows.result_or_text(waiting.text)
                waiting = next(texts, None)
            if (line := lines.get(series_id)) is not None:
                yield _Result(time, line, value, text)


def _pivoted(
    results: Iterable[_Result], columns: Collection[int], layout: Layout
) -> Iterator[Sequence[Cell]]:
    """A row for each time, and a further one where a series has two readings at that time."""
    for time, tied in groupby(results, key=attrgetter("time")):
        row: dict[int, Cell] = {}
        for _, line, value, text in tied:
            if line.id in row:
                yield *_local(time, layout.zone), *map(row.get, columns)
                row = {}
            row[line.id] = text if value is None else value
        yield *_local(time, layout.zone), *map(row.get, columns)


def _columns(lines: dict[int, Series], ids: set[int], each_takes: int = 1) -> dict[int, str]:
    """The heading of each line that has one of `ids`. Namesakes also show where they come from."""
    shown = sorted({lines[id].id: lines[id] for id in ids if id in lines}.values(), key=_by_name)
    if len(shown) * each_takes > MAX_COLUMNS - 2:
        raise PqcityError(
            f"A sheet has no room for {len(shown) * each_takes:,} columns."
            " Choose series with --district, --node or --series."
        )
    headings = {s.id: f"{_name(s)} ({s.unit})" if s.unit else _name(s) for s in shown}
    for origin in ("{0.node} {0.series}", "{0.source}"):
        uses = Counter(headings.values())
        for s in shown:
            headings[s.id] += f", {origin.format(s)}" if uses[headings[s.id]] > 1 else ""
    return headings


def _name(line: Series) -> str:
    return f"{line.node_label or line.node} {line.series}" if line.name is None else line.name


def _by_name(line: Series) -> tuple[str, int]:
    return _name(line).casefold(), line.id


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
