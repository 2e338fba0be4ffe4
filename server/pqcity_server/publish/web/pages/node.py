"""One node's page."""

import time

from flask import Blueprint, request
from werkzeug.exceptions import NotFound

from ....query import costs, mutes, nodes, overview, refusals, status, troubles
from ....query.history import Point
from ....query.nodes import Node
from ....query.series import lines as load_lines
from ....store import Database
from ....store.heartbeats import HISTORY_STEP
from ....store.mutes import WHOLE_NODE
from ..visitors import Audience, open_to
from . import charts, times
from .charts import Line
from .lists import urgency
from .site import Site
from .times import HOUR, Range

SERIES_ROWS, PAST_ROWS = 15, 10
REFUSAL_HOURS = 7 * 24
UNCHANGED_SECONDS = 5 * HOUR  # a node with no backlog repeats its heartbeat within this time


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/nodes/<name>")
    @open_to(Audience.DISTRICTS)
    def one_node(name: str) -> str:
        now = time.time()
        listed = sorted(site.overview().series.find(tag=f"node:{name}"), key=urgency)
        order = {each.id: place for place, each in enumerate(listed[:SERIES_ROWS])}
        with site.connect() as db:
            current = site.troubles(db, now, name) if name.isprintable() else []
            if not (name.isprintable() and (found := nodes.load(db, current, name))):
                raise NotFound(f"There is no node “{name}”.")
            (node,) = found
            usual = times.latest("7d" if now - node.enrolled > times.DAY else "24h", now)
            span = times.asked_range(request.args, site.zone, usual, now) or usual
            series = sorted(load_lines(db, order), key=lambda each: order.get(each.id, 0))
            for later in {each.node for each in series} - {name}:  # which continues its series
                current += site.troubles(db, now, later)
            status.fill(db, series, current)
            refused = refusals.recent(db, now, REFUSAL_HOURS, name)
            backlog, cost = _backlog(db, node, span), costs.of_node(db, node.id)
            past = troubles.past(db, PAST_ROWS, name)
            muting = mutes.current(db, now, (name, WHOLE_NODE))
        apart = {each.id: each.apart for each in listed}
        for each in series:
            each.apart = apart.get(each.id, ())
        node.district = overview.district_of(node, listed)
        return site.render(
            "one_node.html",
            now,
            node=node,
            series=series,
            series_count=len(listed),
            refusals=refused,
            past=past,
            apart=apart,
            mutes=muting,
            span=span,
            chart=charts.chart(backlog, span, site.zone, counts=True),
            cost=cost,
        )


def _backlog(db: Database, node: Node, span: Range) -> list[Line]:
    """Each quarter hour's peak, and where it fell to. The line breaks where nothing is known."""
    reports: list[tuple[float, int]] = []
    for start, last, peak in nodes.backlog_history(db, node):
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
