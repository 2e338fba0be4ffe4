"""Readings and means as tables for people, with times in the city's zone."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta, tzinfo
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.overlay import Overlay
from pqcity_core.tabular import EPOCH, timestamp

from ...config.selection import Selection
from ...query import overlays, paging, readings, series
from ...query.conditions import of_lines
from ...query.means import Mean, Means, Period
from ...query.series import Series
from ...store import Database
from . import rows

MAX_COLUMNS = 16_384  # of a spreadsheet
Cell = date | float | str | None  # a `datetime` is a `date`, and has no zone here
_ABOUT = ("Property", "District", "Node", "Source", "Series", "Node label")
# Only where something lies over a series, or its mean is not the plain one.
_RAW, _RAW_MEAN = ("Raw value", "Note"), ("Raw mean", "Note")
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
    raw_value: float | None
    note: str | None  # why the value is not the raw one


def table(db: Database, selection: Selection, layout: Layout) -> Table:
    return table_of_lines(db, series.chosen_lines(db, selection), selection, layout)


def table_of_lines(
    db: Database, ids: Collection[int] | None, selection: Selection, layout: Layout
) -> Table:
    """Only the range of `selection` counts."""
    lines = {part.id: line for line in series.lines(db, ids) for part in line.parts()}
    laid = overlays.of(db, lines.values())
    if layout.means:
        means = Means(db, ids, selection, layout.means, layout.zone)
        return _of_means(means, lines, laid, overlays.Applied(db, laid), layout)
    results = _results(db, selection, ids, lines, laid)
    when = [f"Time ({layout.zone})", "UTC offset"]
    if layout.wide:
        columns = _columns(lines, readings.series_with_any(db, ids, selection))
        noted = _noted(columns, lines, laid)
        after = [f"{what} of {columns[id]}" for id in noted for what in _RAW]
        cells = _pivoted(results, columns, noted, layout)
        return Table("Readings", cells, when, columns.values(), after)

    def long_row(result: _Result) -> Sequence[Cell]:
        time, line, value, text, *raw = result
        row = *local_cells(time, layout.zone), _name(line), value, line.unit, text, *_about(line)
        return (*row, *raw) if laid else row

    after = ["Unit", "Text", *_ABOUT, *(_RAW if laid else ())]
    return Table("Readings", map(long_row, results), [*when, "Name"], ["Value"], after)


def _of_means(
    means: Means,
    lines: dict[int, Series],
    laid: dict[int, Overlay],
    applied: overlays.Applied,
    layout: Layout,
) -> Table:
    daily = layout.means == "day"
    title = "Daily means" if daily else "Hourly means"
    when = [f"Day ({layout.zone})"] if daily else [f"Hour from ({layout.zone})", "UTC offset"]

    def start(time: int) -> Sequence[Cell]:
        if daily:
            return [(EPOCH + timedelta(seconds=time)).astimezone(layout.zone).date()]
        return local_cells(time, layout.zone)

    def raw(line: Series, mean: Mean, since: int, until: int) -> Sequence[Cell]:
        notes = overlays.notes(mean.figures, applied.between(line, since, until))
        return rounded(mean.figures.raw_mean()), "; ".join(notes) or None

    def long_rows() -> Iterator[Sequence[Cell]]:
        order = {id: _by_name(line) for id, line in lines.items()}
        words = {id: (_name(line), (line.unit, *_about(line))) for id, line in lines.items()}
        for since, until, of in means.periods():
            time = start(since)
            for id in sorted(of.keys() & lines.keys(), key=order.__getitem__):
                mean, (name, about) = of[id], words[id]
                own, more = mean.figures, raw(lines[id], mean, since, until) if noted else ()
                figures = (own.low, own.high, _mean(mean)) if own.numbers else (None, None, None)
                yield *time, name, own.numbers, *figures, *about, _percent(mean), *more

    def wide_row(of: dict[int, Mean], since: int, until: int) -> Iterator[Cell]:
        for cell in (_mean, _percent):
            yield from (cell(of[id]) if id in of else None for id in columns)
        for id in noted:
            yield from raw(lines[id], of[id], since, until) if id in of else (None, None)

    if layout.wide:
        columns = _columns(lines, means.lines())
        headings = [*columns.values(), *(f"Coverage (%) of {each}" for each in columns.values())]
        noted = _noted(columns, lines, laid, of_means=True)
        after = [f"{what} of {columns[id]}" for id in noted for what in _RAW_MEAN]
        wide = ((*start(time), *wide_row(of, time, end)) for time, end, of in means.periods())
        return Table(title, wide, when, headings, after)
    noted = _noted((), lines, laid, of_means=True)
    figures = ["Readings", "Minimum", "Maximum", "Mean"]
    after = ["Unit", *_ABOUT, "Coverage (%)", *(_RAW_MEAN if noted else ())]
    return Table(title, long_rows(), [*when, "Name"], figures, after)


def _noted(
    columns: Collection[int],
    lines: dict[int, Series],
    laid: dict[int, Overlay],
    *,
    of_means: bool = False,
) -> list[int]:
    """The lines that get raw values and notes, among the `columns` of a wide sheet or else all."""
    noted = [
        id
        for id in columns or lines
        if not laid.keys().isdisjoint(lines[id].part_ids())
        or (of_means and (lines[id].mean_kind != "arithmetic" or lines[id].statistic))
    ]
    if columns:
        _require_room(len(columns) * (1 + of_means) + 2 * len(noted))
    return noted


def _require_room(columns: int) -> None:
    if columns > MAX_COLUMNS - 2:
        raise PqcityError(
            f"A sheet has no room for {columns:,} columns."
            " Choose series with --district, --node or --series."
        )


def _mean(mean: Mean) -> float | None:
    return rounded(mean.figures.mean())


def rounded(value: float | None) -> float | None:
    """To six significant digits, or to three decimals if that is finer."""
    if value is None:
        return None
    return round(value, 3) if abs(value) >= 100 else float(f"{value:.6g}")


def _percent(mean: Mean) -> float | None:
    return percent(mean.coverage)


def percent(share: float | None) -> float | None:
    return None if share is None else float(f"{100 * share:.3g}")


def _results(
    db: Database,
    selection: Selection,
    ids: Collection[int] | None,
    lines: dict[int, Series],
    laid: dict[int, Overlay],
) -> Iterator[_Result]:
    """A series that began after the export did is left out."""
    where = of_lines(db, ids, selection.since, selection.until)
    for samples in paging.stream(db, where, by_time=True):
        texts = readings.load(
            db, [each.id for each in samples if each.value is None or each.series_id in laid]
        )
        waiting = next(texts, None)
        for id, series_id, time, value in samples:
            text, raw, note = None, value, None
            if waiting and waiting.id == id:
                value, raw = waiting.value, waiting.raw_value
                text = rows.result_or_text(waiting.text) if raw is None else None
                note = overlays.why(waiting.flag, waiting.mark_reason)
                waiting = next(texts, None)
            if (line := lines.get(series_id)) is not None:
                yield _Result(time, line, value, text, raw, note)


def _pivoted(
    results: Iterable[_Result], columns: Collection[int], noted: list[int], layout: Layout
) -> Iterator[Sequence[Cell]]:
    """A row for each time, and a further one where a series has two readings at that time."""
    keys = [*columns, *((what, id) for id in noted for what in _RAW)]
    for time, tied in groupby(results, key=attrgetter("time")):
        row: dict[object, Cell] = {}
        for _, line, value, text, *raw in tied:
            if line.id in row:
                yield *local_cells(time, layout.zone), *map(row.get, keys)
                row = {}
            row[line.id] = text if value is None else value
            if noted:
                row |= {(what, line.id): cell for what, cell in zip(_RAW, raw, strict=True)}
        yield *local_cells(time, layout.zone), *map(row.get, keys)


def _columns(lines: dict[int, Series], ids: set[int]) -> dict[int, str]:
    """The heading of each line that has one of `ids`. Namesakes also show where they come from."""
    shown = sorted({lines[id].id: lines[id] for id in ids if id in lines}.values(), key=_by_name)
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


def local_cells(time: float | None, zone: tzinfo) -> tuple[Cell, Cell]:
    """The clock's time, and the offset that tells apart the two hours when clocks go back."""
    if time is None:
        return None, None
    try:
        moment = (EPOCH + timedelta(seconds=time)).astimezone(zone)
    except OverflowError:
        return timestamp(time), None
    offset = f"{moment:%z}"
    return moment.replace(tzinfo=None), f"UTC{offset[:3]}:{offset[3:5]}"
