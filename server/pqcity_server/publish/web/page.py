"""The status page. It shows a bounded part of each list, what needs attention first."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from flask import Blueprint, render_template, request
from markupsafe import Markup

from pqcity_core.tabular import timestamp

from ...store import Database, Row
from ...store.rollups import LARGEST
from .. import export
from . import charts
from .overview import STEPS, Cost, Node, Series, Watch

CARDS, ROWS, BARS = 6, 12, 8
HOURS, POINTS = 72, 200  # the most in a chart, of hourly means and of readings
FEW_HOURS = 12  # a series with fewer is drawn from its readings


class Card(NamedTuple):
    series: Series
    latest: float | str | None
    chart: Markup | None
    caption: str


def routes(connect: Callable[[], Database], watch: Watch, healthy: Callable[[], bool]) -> Blueprint:
    blueprint = Blueprint("page", __name__)
    for function in (charts.number, duration, nanoseconds):
        blueprint.add_app_template_filter(function)

    @blueprint.get("/")
    def status() -> str:
        wanted = request.args.get("q", "").strip()

        def matches(*names: str | None) -> bool:
            return not wanted or wanted.casefold() in "\n".join(filter(None, names)).casefold()

        with connect() as db:
            overview = watch.look(db)
            series = [s for s in overview.series if matches(s.name, s.property, s.district, s.node)]
            live_first = sorted(series, key=lambda s: s.state not in ("active", "new"))
            cards = [_card(db, each) for each in live_first[:CARDS]]
        owners = {each.node for each in series}
        nodes = [n for n in overview.nodes if n.node in owners or matches(n.node)]
        return render_template(
            "status.html",
            city=overview,
            clock=timestamp(overview.time)[11:19],
            healthy=healthy(),
            wanted=wanted,
            node_states=Counter(node.state for node in overview.nodes),
            series_states=Counter(each.state for each in overview.series),
            suspicious=sum(row[2] for row in overview.refusals if row[1]),
            cards=cards,
            series=series,
            silent=sorted((s for s in series if s.state == "silent"), key=lambda s: -s.last_time),
            nodes=sorted(nodes, key=_urgency),
            districts=[row for row in overview.districts if matches(*row[:2])],
            bars=_bars(overview.costs[:BARS]),
            steps=[step.rpartition("_")[2] for step in STEPS],
            rows=ROWS,
        )

    return blueprint


def duration(seconds: float) -> str:
    for unit, size in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def nanoseconds(ns: int) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if ns >= 0.9995 * size:
            return f"{charts.number(ns / size, 3)} {unit}"
    return f"{ns / 1e3:.3g} µs"


def _urgency(node: Node) -> tuple[int, bool, int]:
    rank = ("silent", "active", "enrolled", "revoked").index(node.state)
    return rank, not node.source_errors, -((node.backlog or 0) // 1000)  # small ones would shuffle


def _bars(costs: list[Cost]) -> list[tuple[Cost, Markup]]:
    in_order = sorted(costs, key=lambda cost: sum(cost.steps))
    return [(cost, charts.bar(cost.steps)) for cost in in_order]


def _card(db: Database, series: Series) -> Card:
    means = db.rows(
        "SELECT hour, total / numbers FROM hourly WHERE series_id = ? AND hour <= ? AND numbers > 0"
        " ORDER BY hour DESC LIMIT ?",
        *(series.id, int(series.last_time), HOURS),
    )
    recent = _recent(db, series, POINTS if 0 < len(means) < FEW_HOURS else 1)
    points = [(time, v) for time, v, _ in recent if v is not None and abs(v) < LARGEST]
    points, caption = (points, "readings") if len(points) >= len(means) else (means, "hourly means")
    latest = recent[0][1] if recent else None
    if recent and latest is None:
        text = db.value("SELECT json FROM reading_text WHERE id = ?", recent[0][2])
        latest = text and export.result(text)
    return Card(series, latest, charts.line(points[::-1]) if points else None, caption)


def _recent(db: Database, series: Series, limit: int) -> list[Row]:
    """Each is (time, value, id), newest first."""
    return db.rows(
        "SELECT time, nullif(value, (SELECT no_data FROM series_info WHERE id = ?)), id"
        " FROM reading WHERE state = 1 AND series_id = ? AND time <= ?"
        " ORDER BY time DESC, id DESC LIMIT ?",
        *(series.id, series.id, series.last_time, limit),
    )
