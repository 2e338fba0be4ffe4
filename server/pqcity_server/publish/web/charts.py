"""The page's charts, drawn by pygal. They hold only numbers and our own words, never a name."""

import math
from datetime import timedelta
from typing import Any

import pygal
from markupsafe import Markup
from pygal.etree import etree

from pqcity_core.tabular import EPOCH

from ...store import Row
from ...store.rollups import HOUR

DAY = 24 * HOUR
YEAR_ONE = -62_135_596_800
TICKS = 5  # at most, along the time axis
_TIME_STEPS = (
    1,
    2,
    5,
    10,
    15,
    30,
    60,
    120,
    300,
    600,
    900,
    1800,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    DAY // 2,
)
_BARE = {"css": [], "js": [], "show_legend": False, "margin": 0, "spacing": 0}


def line(points: list[Row]) -> Markup:
    """Each point is (time, value), oldest first. Both axes are given to pygal as 0 to 1."""
    start, end = points[0][0], points[-1][0]
    start, end = (start, end) if end - start >= 1 else (start - 1, end + 1)
    levels = _levels(min(v for _, v in points), max(v for _, v in points))
    low, high = levels[0], levels[-1]
    labels = [number(level, 6) for level in levels]
    chart = pygal.XY(
        **_BARE,
        width=380,
        height=170,
        xrange=(0, 1),
        range=(0, 1),
        truncate_label=-1,
        margin_top=6,
        margin_right=16,
        margin_bottom=12,
        margin_left=10,
        show_dots=len(points) < 25,
        dots_size=2.5,
    )
    chart.y_labels = [
        {"value": (level - low) / (high - low), "label": label}
        for level, label in zip(levels, labels, strict=True)
    ]
    chart.x_labels = [
        {"value": (moment - start) / (end - start), "label": label}
        for moment, label in _moments(start, end)
    ]
    scaled = [((t - start) / (end - start), (v - low) / (high - low)) for t, v in points]
    chart.add("", scaled, fill=True, show_dots=False)
    chart.add("", scaled)
    return _svg(chart)


def bar(parts: list[int]) -> Markup:
    """The parts as shares of one stacked bar, since pairs can differ ten thousandfold."""
    hidden = {"show_x_labels": False, "show_y_labels": False}
    chart = pygal.HorizontalStackedBar(**_BARE, **hidden, width=1040, height=26, range=(0, 1))
    for part in parts:
        chart.add("", [part / (sum(parts) or 1)])
    return _svg(chart, viewBox="20 2 1000 22", preserveAspectRatio="none")  # less pygal's padding


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _levels(low: float, high: float) -> list[float]:
    """Three to five round values that enclose both."""
    if high - low <= max(abs(high) * 1e-5, 1e-100):
        low, high = low - max(abs(low) / 10, 1), high + max(abs(high) / 10, 1)
    unit = 10.0 ** math.floor(math.log10((high - low) / 3))
    step = next(unit * m for m in (1, 2, 5, 10, 20) if unit * m * 3 >= high - low)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _moments(start: float, end: float) -> list[tuple[int, str]]:
    least = (end - start) / (TICKS - 0.5)
    step = next((s for s in _TIME_STEPS if s >= least), math.ceil(least / DAY) * DAY)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < DAY else "%d %b"
    form = "%b %Y" if step > 60 * DAY else form
    moments = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    dated = "%d %b" if HOUR <= step < DAY else form
    return [
        (m, (EPOCH + timedelta(seconds=m)).strftime(form if m % DAY else dated))
        for m in moments
        if m >= YEAR_ONE
    ]


def _svg(chart: Any, **attributes: str) -> Markup:
    """Only the drawing: pygal's own styles and scripts would break the content security policy."""
    root = chart.render_tree()
    for parent in list(root.iter()):
        for child in list(parent):
            drawn = child.tag in ("g", "path", "rect", "circle", "text")
            if not drawn or "style" in child.attrib or child.get("class") == "background":
                parent.remove(child)
    root.attrib.update({**attributes, "aria-hidden": "true"})
    return Markup(etree.tostring(root, encoding="unicode"))
