"""`/metrics`. Counters are the store's own, so they cover every worker and outlive a restart."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from threading import Lock

from flask import Blueprint, Response
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pqcity_core.protocol.frames import Reason

from ...query.costs import STEPS
from ...store import Database, Row, cursors
from ...store.rollups import HOUR
from .. import node_health
from .city import series
from .city.overview import Overview
from .pages.site import Site

HOURS_AT_ONCE = 12
BUCKETS_NS = [m * 10**power for power in range(4, 10) for m in (1, 3)]  # 10 µs to 3 s
_PAIR = ["kem", "signature"]
_TRAFFIC = {
    "frames": "Batches stored",
    "readings": "Readings received, with corrections",
    "payload_bytes": "Bytes of records, before compression",
    "wire_bytes": "Bytes of stored frames",
}


class Totals:
    """Sums a roll-up over all time. An hour that is over is read once, and remembered."""

    def __init__(self, table: str, keys: list[str], sums: list[str]) -> None:
        columns = ", ".join([*keys, *(f"CAST(sum({name}) AS BIGINT)" for name in sums)])
        self._query = (
            f"SELECT {columns} FROM {table} WHERE hour >= ? AND hour < ? GROUP BY {', '.join(keys)}"
        )
        self._table, self._width, self._sums = table, len(keys), sums
        self._past, self._until, self._lock = Counter[Row](), 0, Lock()

    def read(self, db: Database, now: float) -> Counter[Row]:
        """By the keys, and then the name of the sum."""
        over = int(now) - 2 * HOUR
        first = f"SELECT min(hour) FROM {self._table} WHERE hour >= ? AND hour < ?"
        with self._lock:
            while (hour := db.value(first, self._until, over)) is not None:
                end = min(hour + HOURS_AT_ONCE * HOUR, over)
                self._past.update(self._between(db, hour, end))
                self._until = end
            totals = self._between(db, self._until, 2**62)
            totals.update(self._past)
        return totals

    def _between(self, db: Database, start: int, end: int) -> Counter[Row]:
        rows, width = db.rows(self._query, start, end), self._width
        sums = list(enumerate(self._sums, width))
        return Counter({(*row[:width], name): row[at] for row in rows for at, name in sums})


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def routes(site: Site) -> Blueprint:
    blueprint = Blueprint("metrics", __name__)
    traffic = Totals("traffic", ["profile"], list(_TRAFFIC))
    steps = Totals("step_time", ["profile", "step", "ns"], ["frames"])
    refusals = Totals("refusal", ["reason"], ["count"])

    @blueprint.get("/metrics")
    def metrics() -> Response:
        now, overview, healthy = time.time(), site.overview(), site.server.healthy()
        with site.connect() as db:
            sent, timed, refused = (totals.read(db, now) for totals in (traffic, steps, refusals))
            pairs = {row[0]: row[1:] for row in db.rows("SELECT id, kem, signature FROM profile")}
        up = GaugeMetricFamily("pqcity_ingesting", "1 while readings can be stored", healthy)
        families = [up, *_fleet(overview), *_traffic(sent, pairs), _refusals(refused)]
        families += _forwarding(overview.forwarding)
        registry = CollectorRegistry()
        registry.register(_Collected([*families, _steps(timed, pairs)]))
        ProcessCollector(registry=registry)
        return Response(generate_latest(registry), mimetype="text/plain; version=0.0.4")

    return blueprint


def _fleet(overview: Overview) -> Iterator[Metric]:
    for name, counts, states in (
        ("nodes", overview.nodes.counts, node_health.STATES),
        ("series", overview.series.counts, series.STATES),
    ):
        family = GaugeMetricFamily(f"pqcity_{name}", f"The {name} in each state", labels=["state"])
        for state in states:
            family.add_metric([state], counts[state])
        yield family
    for name, field, help in (
        ("last_seen_timestamp_seconds", "last_seen", "When a node was last heard"),
        ("backlog_readings", "backlog", "Readings that wait on a node, at its last heartbeat"),
        ("lost_readings", "lost", "Readings that a node has lost; a new card starts at 0"),
    ):
        family = GaugeMetricFamily(f"pqcity_node_{name}", help, labels=["node"])
        for node in overview.nodes.items:
            if node.state != "revoked" and (value := getattr(node, field)) is not None:
                family.add_metric([node.node], value)
        yield family


def _forwarding(reports: list[cursors.Report]) -> Iterator[Metric]:
    for kind, name, field, help in (
        (GaugeMetricFamily, "lag_seconds", "lag", "Age of the oldest reading that a target lacks"),
        (GaugeMetricFamily, "waiting_readings", "waiting", "Readings that a target has not had"),
        (CounterMetricFamily, "sent", "sent", "Readings that a target took"),
        (CounterMetricFamily, "refused", "refused", "Readings that a target refused"),
        (CounterMetricFamily, "missed", "missed", "Readings that expired before they were sent"),
    ):
        family = kind(f"pqcity_forward_{name}", help, labels=["target"])
        for report in reports:
            family.add_metric([report.name], getattr(report, field))
        yield family


def _traffic(totals: Counter[Row], pairs: dict[int, Row]) -> Iterator[Metric]:
    by_pair: dict[str, Counter[Row]] = defaultdict(Counter)
    for (profile, name), total in totals.items():
        by_pair[name][pairs[profile]] += total
    for name, help in _TRAFFIC.items():
        family = CounterMetricFamily(f"pqcity_{name}", help, labels=_PAIR)
        for pair, total in by_pair[name].items():
            family.add_metric(pair, total)
        yield family


def _refusals(totals: Counter[Row]) -> Metric:
    """Every reason starts at 0, or Prometheus would miss the first refusal of its kind."""
    family = CounterMetricFamily(
        "pqcity_refusals", "Frames refused", labels=["reason", "suspicious"]
    )
    for reason in Reason:
        labels = [reason.value, str(reason.suspicious).lower()]
        family.add_metric(labels, totals[reason.value, "count"])
    return family


def _steps(totals: Counter[Row], pairs: dict[int, Row]) -> Metric:
    counts: dict[Row, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS_NS) + 1))
    sums = Counter[Row]()
    for (profile, step, ns, _), frames in totals.items():
        labels = (*pairs[profile], STEPS[step])
        counts[labels][bisect_left(BUCKETS_NS, ns)] += frames
        sums[labels] += ns * frames
    help = "Time of each cryptographic step, to within 6.25%"
    family = HistogramMetricFamily("pqcity_step_seconds", help, labels=[*_PAIR, "step"])
    bounds = [*(str(ns / 1e9) for ns in BUCKETS_NS), "+Inf"]
    for labels, each in counts.items():
        family.add_metric(
            labels, list(zip(bounds, accumulate(each), strict=True)), sums[labels] / 1e9
        )
    return family
