"""One node's page."""

import time

from flask import Blueprint, request
from werkzeug.exceptions import NotFound

from ....query import costs
from ....query.history import Point
from ....store import Database, marks
from ....store.heartbeats import HISTORY_STEP
from ... import node_health
from ...node_health import NodeHealth
from ..city import overview
from ..city.series import survey
from . import charts, times
from .charts import Line
from .lists import urgency
from .site import Site
from .times import HOUR, Range

SERIES_ROWS = 15
REFUSAL_HOURS = 7 * 24
UNCHANGED_SECONDS = 5 * HOUR  # a node with no backlog repeats its heartbeat within this time


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/nodes/<name>")
    def one_node(name: str) -> str:
        now = time.time()
        listed = sorted(site.overview().series.find(tag=f"node:{name}"), key=urgency)
        ids = [each.id for each in listed[:SERIES_ROWS]]
        hours = [(int(now // HOUR) - ago) * HOUR for ago in range(REFUSAL_HOURS)]
        with site.connect() as db:
            if not (name.isprintable() and (found := node_health.survey(db, now, name))):
                raise NotFound(f"There is no node “{name}”.")
            (node,) = found
            usual = times.latest("7d" if now - node.enrolled > times.DAY else "24h", now)
            span = times.asked_range(request.args, site.zone, usual, now) or usual
            series = sorted(survey(db, now, ids), key=lambda each: ids.index(each.id))
            refusals = overview.refusals(db, f"node = ? AND hour IN {marks(hours)}", name, *hours)
            backlog, cost = _backlog(db, node, span), costs.of_node(db, node.id)
        node.district = overview.district_of(node, listed)
        for each in series:
            if each.node == name:  # and not a later node, whose series continues this one's
                overview.excuse(each, node)
        return site.render(
            "one_node.html",
            now,
            node=node,
            series=series,
            series_count=len(listed),
            refusals=refusals,
            span=span,
            chart=charts.chart(backlog, span, site.zone, counts=True),
            cost=cost,
        )


def _backlog(db: Database, node: NodeHealth, span: Range) -> list[Line]:
    """Each quarter hour's peak, and where it fell to. The line breaks where nothing is known."""
    reports: list[tuple[float, int]] = []
    for start, last, peak in db.rows(
        "SELECT time, backlog, peak FROM backlog_history WHERE node = ? ORDER BY time", node.id
    ):
        reports.append((start, peak))
        if last != peak:
            reports.append((min(start + HISTORY_STEP - 60, node.last_heartbeat or start), last))
    if reports and node.last_seen and not node.backlog and node.last_seen > reports[-1][0]:
        reports.append((node.last_seen, 0))  # a sign of life means "as before"
    lines: list[Line] = []
    for when, backlog in reports:
        if span.since <= when < span.until:
            before = lines[-1][-1] if lines else None
            patience = (
                3 * HISTORY_STEP if backlog or (before and before.high) else UNCHANGED_SECONDS
            )
            if not before or when - before.last > patience:
                lines.append([])
            lines[-1].append(Point.single(when, backlog))
    return lines
