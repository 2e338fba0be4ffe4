"""What a chart shows, for `chart.html`. The browser draws it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct, json

from ....query.history import Point
from ....query.limits import Limit
from ....query.series import Series
from .. import figures
from .times import Range

GAP_WAITS = 2.5  # the line breaks where a wait is this many times the waits around it
NEIGHBOURS = 4  # on each side

Line = list[Point]  # oldest first, with no gap in it
Row = tuple[float, ...]  # time and value, and for a mean also its last time, lowest and highest


class Values(NamedTuple):
    """Of one series."""

    lines: Sequence[Line]
    limits: Mapping[float, str] = {}
    name: str = ""
    unit: str | None = None


class Scale(Struct):
    """The axis of one unit. A limit far from the values would flatten them, so it is named at the
    edge beyond which it lies."""

    unit: str
    low: float
    high: float
    limits: list[tuple[float, str]]
    above: list[str]
    below: list[str]


class Trace(Struct):
    name: str
    scale: int | None  # its place among the scales; None if it has no values
    lines: list[list[Row]]


class Chart(Struct):
    since: float
    until: float
    zone: str | float  # a name, or else the seconds by which it is ahead of UTC
    scales: list[Scale]
    traces: list[Trace]
    band: bool  # from the lows to the highs
    small: bool
    counts: bool  # whole numbers

    def as_json(self) -> str:
        return json.encode(self).decode()

    def in_words(self) -> str:
        """For those who cannot see it."""
        return "; ".join(
            f"from {figures.number(each.low)} to {figures.number(each.high)} {each.unit}".strip()
            + "".join(f", with a line at {name}" for _, name in each.limits)
            for each in self.scales
        )


def split_at_gaps(points: Sequence[Point], usual_wait: float | None, least: float) -> list[Line]:
    """A wait shorter than `least` is never a gap. `usual_wait` decides where points are few."""
    waits = [after.first - before.last for before, after in pairwise(points)]
    lines = [list(points[:1])] if points else []
    for at, wait in enumerate(waits):
        if wait > least:
            around = [w for w in waits[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS + 1] if w]
            around += [usual_wait] if usual_wait and len(around) <= NEIGHBOURS else []
            if wait > GAP_WAITS * median_low(around):
                lines.append([])
        lines[-1].append(points[at + 1])
    return lines


def limits_of(series: Series, of_means: Iterable[Limit] = ()) -> dict[float, str]:
    """Their names by value. Limits with one value share a line."""
    named = [(series.high, "high"), (series.low, "low")]
    named += [(each.value, f"{each.mean} limit") for each in of_means if not each.misfit]
    return {
        value: ", ".join(name for other, name in named if other == value)
        for value, _ in named
        if value is not None
    }


def chart(
    lines: Sequence[Line],
    span: Range,
    zone: tzinfo,
    unit: str | None = None,
    limits: Mapping[float, str] = {},
    *,
    small: bool = False,
    counts: bool = False,
) -> Chart | None:
    """Of one series. `counts` are whole numbers, shown from 0."""
    return comparison([Values(lines, limits, unit=unit)], span, zone, small=small, counts=counts)


def comparison(
    series: Sequence[Values],
    span: Range,
    zone: tzinfo,
    *,
    small: bool = False,
    counts: bool = False,
) -> Chart | None:
    """Series of one unit share a scale. Only a series by itself gets a band."""
    units = list(dict.fromkeys(each.unit for each in series if any(each.lines)))
    if not units:
        return None
    band = len(series) == 1 and any(p.high > p.low for line in series[0].lines for p in line)
    traces = [
        Trace(
            each.name,
            units.index(each.unit) if any(each.lines) else None,
            [[_row(point) for point in line] for line in each.lines if line],
        )
        for each in series
    ]
    return Chart(
        span.since,
        span.until,
        zone_for_scripts(zone),
        [_scale([each for each in series if each.unit == unit], band, counts) for unit in units],
        traces,
        band,
        small,
        counts,
    )


def _scale(series: Sequence[Values], band: bool, from_zero: bool) -> Scale:
    points = [point for each in series for line in each.lines for point in line]
    if band:
        low, high = min(p.low for p in points), max(p.high for p in points)
    else:
        low, high = (_row(pick(points, key=lambda p: p.mean))[1] for pick in (min, max))
    unit = series[0].unit or ""
    limits = {
        value: f"{name} {figures.number(value)} {unit[:20]}".strip() + _whose(value, series)
        for each in series
        for value, name in each.limits.items()
    }
    floor, ceiling = low - (high - low), high + (high - low)
    ordered = sorted(limits.items())
    return Scale(
        unit,
        min(low, 0) if from_zero else low,
        high,
        [(value, name) for value, name in ordered if floor <= value <= ceiling],
        [name for value, name in ordered if value > ceiling],
        [name for value, name in ordered if value < floor],
    )


def _whose(limit: float, series: Sequence[Values]) -> str:
    """Unless it holds for all on its scale."""
    names = [each.name for each in series if limit in each.limits]
    if len(names) == len(series):
        return ""
    return f", for {names[0][:40] if len(names) == 1 else f'{len(names)} series'}"


def _row(point: Point) -> Row:
    if point.first == point.last and point.low == point.high:
        return point.first, point.low
    mean = figures.rounded(point.mean, point.low, point.high)
    return point.first, mean, point.last, point.low, point.high


def zone_for_scripts(zone: tzinfo) -> str | float:
    if isinstance(zone, ZoneInfo):
        return zone.key
    return offset.total_seconds() if (offset := zone.utcoffset(None)) else 0
