"""Lays out a chart for `chart.html`. Places are percentages, so that it fits any width."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from ....query.history import Point
from ....query.limits import Limit
from ....query.series import Series
from .. import figures
from . import axes
from .times import Range, written

GAP_WAITS = 2.5  # the line breaks where a wait is this many times the waits around it
NEIGHBOURS = 4  # on each side
FEW = 40  # up to this many points, each gets a dot


Line = list[Point]  # oldest first, with no gap in it


class Chart(NamedTuple):
    span: Range
    levels: list[str]  # evenly spaced, from the top
    moments: list[tuple[float, str]]
    line: str  # these three are SVG paths
    band: str  # from the lows to the highs
    dots: str
    limits: list[tuple[float, str]]
    readouts: list[tuple[float, float, str, str, str]]  # x, y, time, value and its spread


def split_at_gaps(points: Sequence[Point], usual_wait: float | None, least: float) -> list[Line]:
    """A wait shorter than `least` is never a gap. `usual_wait` decides where points are few."""
    waits = [after.first - before.last for before, after in pairwise(points)]
    lines = [list(points[:1])] if points else []
    for at, wait in enumerate(waits):
        around = [each for each in waits[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS + 1] if each]
        around += [usual_wait] if usual_wait and len(around) <= NEIGHBOURS else []
        if wait > least and wait > GAP_WAITS * median_low(around):
            lines.append([])
        lines[-1].append(points[at + 1])
    return lines


def limits_of(series: Series, of_means: Iterable[Limit] = ()) -> dict[float, str]:
    """For `chart`. Limits with one value share a line."""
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
    *,
    limits: Mapping[float, str] = {},
    small: bool = False,
    counts: bool = False,
    readouts: bool = True,
) -> Chart | None:
    """A limit is drawn if it is near the values. `counts` are whole numbers, shown from 0."""
    if not (points := [point for line in lines for point in line]):
        return None
    low, high = min(p.low for p in points), max(p.high for p in points)
    near = {
        value: name
        for value, name in limits.items()
        if low - (high - low) <= value <= high + (high - low)
    }
    ends = [low, high, *near, *[0] * counts]
    levels = axes.levels(min(ends), max(ends), 3 if small else 6, whole=counts)
    bottom, top = levels[0][0], levels[-1][0]

    def x(time: float) -> float:
        return round(min(max((time - span.since) / span.seconds, 0), 1) * 100, 2)

    def y(value: float) -> float:
        return round((top - value) / (top - bottom) * 100, 2)

    def path(some: Sequence[Point], *heights: str) -> Iterator[str]:
        return (f"{x(_middle(p))},{y(getattr(p, height))}" for p in some for height in heights)

    bands = [line for line in lines if any(p.high > p.low for p in line)]
    dots = points if len(points) <= FEW else [line[0] for line in lines if len(line) == 1]
    return Chart(
        span,
        [label for _, label in reversed(levels)],
        [(x(time), label) for time, label in axes.moments(span, zone, 4 if small else 8)],
        "".join(f"M{' '.join(path(line, 'mean'))}" for line in lines if len(line) > 1),
        "".join(f"M{' '.join([*path(b, 'high'), *path(b[::-1], 'low')])}Z" for b in bands),
        "".join(f"M{place}h0" for place in path(dots, "mean")),
        [(y(value), f"{name} {figures.number(value)}") for value, name in near.items()],
        [(x(_middle(p)), y(p.mean), *_readout(p, zone)) for p in points if readouts and not small],
    )


def _middle(point: Point) -> float:
    return (point.first + point.last) / 2


def _readout(point: Point, zone: tzinfo) -> tuple[str, str, str]:
    exact = point.last - point.first < 60
    first, last = (written(time, zone, exact) for time in (point.first, point.last))
    day = first[: first.index(",") + 2]
    when = first if first == last else f"{first} to {last.removeprefix(day)}"
    if point.high == point.low:
        return when, figures.number(point.low), ""
    mean = figures.number(figures.rounded(point.mean, point.low, point.high))
    return when, mean, f"mean, from {figures.number(point.low)} to {figures.number(point.high)}"
