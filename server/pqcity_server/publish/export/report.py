"""A report as a workbook, with a sheet of charts that draw from its daily means."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Any

from ...query.extremes import Extreme
from ...query.report import Report, Summary
from ...query.series import Series
from ...query.times import local_time
from ...query.words import one_line, shortened
from . import spreadsheets
from .tables import Cell, Table, local_cells, percent, rounded

DAYS = "Daily means"
CHART_ROWS, CHART_COLUMNS = 15, 10  # that each chart takes, two abreast
_WHO = ("Name", "Node", "Source", "Series")
_DRAWN = (("Maximum", "#9CC9C4", 1), ("Mean", "#0B6B64", 2), ("Minimum", "#9CC9C4", 1))
Rows = Iterator[Sequence[Cell]]


def write_workbook(path: Path, report: Report, scratch: Path | None) -> None:
    zone = report.zone
    lowest, highest = ([word, f"Time of {word.lower()} ({zone})"] for word in ("Lowest", "Highest"))
    figures = ["Availability (%)", "Readings", "Mean", *lowest, *highest]
    stretch = [f"Time from ({zone})", f"Time until ({zone})"]
    counts = ["Year", "Exceedances in this range", "In the year so far", "Allowed", "Annual mean"]
    daily = ["Maximum", "Mean", "Minimum", "Coverage (%)"]
    tables = [
        Table(
            "Summary", _summaries(report), _WHO, figures, ["Unit", "Property", "District", "Note"]
        ),
        Table("Limits", _counts(report), [*_WHO, "Limit"], counts, ["Note"]),
        Table(
            "Exceedances",
            _exceedances(report),
            [*_WHO, "Limit", *stretch, "UTC offset"],
            ["Mean", "Coverage (%)"],
        ),
        Table(
            "Calibrations and marks",
            _overlays(report),
            [*_WHO, "Kind", *stretch],
            ["Gain", "Offset"],
            ["Reason"],
        ),
        days := Table(DAYS, _days(report), [*_WHO, f"Day ({zone})"], daily),
        Table("About", _about(report), ["Name", "Note"], []),
    ]
    with spreadsheets.workbook(path, scratch, flat_memory=False) as book:
        book.set_properties({"title": f"Report for {report.title}"})
        for table in tables:
            spreadsheets.add_table(book, table)
            if table is days:
                _add_charts(book, report, days.header())
        for sheet in book.worksheets():
            sheet.set_landscape()
            sheet.fit_to_pages(1, 0)


def _who(line: Series, part: Series | None = None) -> list[Cell]:
    part = part or line
    return [line.title(), part.node, part.source, part.series]


def _summaries(report: Report) -> Rows:
    for each in report.summaries:
        line, figures, extremes = each.line, each.figures, (each.lowest, each.highest)
        yield [
            *_who(line),
            percent(each.availability),
            figures.numbers,
            rounded(figures.mean()),
            *(cell for extreme in extremes for cell in _extreme(extreme, report.zone)),
            line.unit,
            line.property,
            line.district,
            "; ".join(_notes(each)),
        ]


def _extreme(extreme: Extreme | None, zone: tzinfo) -> list[Cell]:
    return [extreme.value, local_cells(extreme.time, zone)[0]] if extreme else [None, None]


def _notes(summary: Summary) -> Iterator[str]:
    if any(each.standing.is_breached for each in summary.counts):
        yield "a limit is breached"
    if any(each.standing.limit.misfit for each in summary.counts):
        yield "not held to a limit"
    yield from summary.notes()
    if any(each and not each.is_exact for each in (summary.lowest, summary.highest)):
        yield "retention has left only the hour of an extreme"


def _counts(report: Report) -> Rows:
    for each in report.summaries:
        for standing, within in each.counts:
            limit, annual = standing.limit, standing.annual
            is_counted = not limit.misfit and limit.mean != "year"
            counts = len(within), len(standing.exceedances), limit.allowed
            yield [
                *_who(each.line),
                limit.title,
                standing.year,
                *(count if is_counted else None for count in counts),
                annual and rounded(annual.mean),
                "Breached: " * standing.is_breached + standing.words,
            ]


def _exceedances(report: Report) -> Rows:
    for each in report.summaries:
        for standing, within in each.counts:
            for period in within:
                start, offset = local_cells(period.start, report.zone)
                when = start, local_cells(period.end, report.zone)[0], offset
                figures = rounded(period.mean), percent(period.coverage)
                yield [*_who(each.line), standing.limit.title, *when, *figures]


def _overlays(report: Report) -> Rows:
    def ends(since: float | None, until: float | None) -> list[Cell]:
        return [local_cells(each, report.zone)[0] for each in (since, until)]

    for each in report.summaries:
        for since, until, gain, offset, part in each.calibrations:
            yield [*_who(each.line, part), "calibration", *ends(since, until), gain, offset]
        for mark in each.marks:
            yield [
                *_who(each.line, mark.series[0]),
                "invalid",
                *ends(mark.since, mark.until),
                None,
                None,
                mark.reason,
            ]


def _days(report: Report) -> Rows:
    """A day with no number has a row too, so that its chart shows the gap."""
    for each in report.summaries:
        for start, figures, coverage in each.days:
            row = [*_who(each.line), local_time(start, report.zone).date()]
            if figures.numbers:
                yield [*row, figures.high, rounded(figures.mean()), figures.low, percent(coverage)]
            else:
                yield [*row, None, None, None, 0]


def _about(report: Report) -> Rows:
    yield "Report for", report.title
    yield "Time zone", str(report.zone)
    yield "Chosen", report.selection.words() or "all series"
    yield "Made", local_cells(report.made, report.zone)[0]


def _add_charts(book: Any, report: Report, header: list[str]) -> None:
    sheet, bold = book.add_worksheet("Charts"), book.add_format({"bold": True})
    first, place = 1, 0
    for each in report.summaries:
        first, (top, bottom) = first + len(each.days), (first, first + len(each.days) - 1)
        if not each.figures.numbers:
            continue
        chart = book.add_chart({"type": "line"})
        for name, colour, width in _DRAWN:
            column, dot = header.index(name), {"color": colour}
            chart.add_series(
                {
                    "name": name,
                    "categories": [DAYS, top, len(_WHO), bottom, len(_WHO)],
                    "values": [DAYS, top, column, bottom, column],
                    "line": {"color": colour, "width": width},
                    "marker": {"type": "circle", "size": 3, "fill": dot, "border": dot},
                }
            )
        chart.set_x_axis({"date_axis": True, "num_format": "d mmm", "label_position": "low"})
        chart.set_size({"width": 620, "height": 260})
        # The name stands in a cell, since a chart would take some titles for formulas.
        row, column = place // 2 * CHART_ROWS, place % 2 * CHART_COLUMNS
        name, unit = each.line.full_title(each.line.node), each.line.unit or ""
        title = shortened(
            one_line(f"{name}{f' ({unit})' * (unit not in name)}, {each.line.node}"), 90
        )
        sheet.write_string(row, column, title, bold)
        sheet.insert_chart(row + 1, column, chart, {"description": title})
        place += 1
