"""`/metrics`. Counters are the store's own, so they cover every worker and outlive a restart."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from flask import Blueprint, Response
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pqcity_core.protocol.frames import Reason

from ...query import nodes, status, totals
from ...query.costs import STEPS
from ...query.kinds import KINDS
from ...query.overview import Overview
from ...query.totals import Totals
from ...query.troubles import Trouble
from ...store import Row, cursors
from .pages.site import Site

BUCKETS_NS = [m * 10**power for power in range(4, 10) for m in (1, 3)]  # 10 µs to 3 s
_PAIR = ["kem", "signature"]
_TRAFFIC = {
    "frames": "Batches stored",
    "readings": "Readings received, with corrections",
    "payload_bytes": "Bytes of records, before compression",
    "wire_bytes": "Bytes of stored frames",
}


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
            sent, timed, refused = (each.read(db, now) for each in (traffic, steps, refusals))
            pairs = totals.pairs(db)
            troubles = site.troubles(db, now)
        muted = [each for each in troubles if each.muted]
        up = GaugeMetricFamily("pqcity_ingesting", "1 while readings can be stored", healthy)
        families = [
            up,
            _troubles("pqcity_troubles", "Troubles that hold", troubles),
            _troubles("pqcity_muted_troubles", "Those of them that are muted", muted),
            *_fleet(overview),
            *_traffic(sent, pairs),
            _refusals(refused),
        ]
        families += _forwarding(overview.forwarding)
        registry = CollectorRegistry()
        registry.register(_Collected([*families, _steps(timed, pairs)]))
        ProcessCollector(registry=registry)
        return Response(generate_latest(registry), mimetype="text/plain; version=0.0.4")

    return blueprint


def _troubles(name: str, help: str, troubles: list[Trouble]) -> Metric:
    """Every known kind starts at 0, so that a rule can wait for it to rise."""
    counts = Counter(dict.fromkeys(KINDS, 0))
    counts.update((each.about, each.kind) for each in troubles)
    family = GaugeMetricFamily(name, help, labels=["about", "kind"])
    for labels, count in counts.items():
        family.add_metric(labels, count)
    return family


def _fleet(overview: Overview) -> Iterator[Metric]:
    for name, counts, states in (
        ("nodes", overview.nodes.counts, nodes.STATES),
        ("series", overview.series.counts, status.STATES),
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


def _traffic(sums: Counter[Row], pairs: dict[int, Row]) -> Iterator[Metric]:
    by_pair: dict[str, Counter[Row]] = defaultdict(Counter)
    for (profile, name), total in sums.items():
        by_pair[name][pairs[profile]] += total
    for name, help in _TRAFFIC.items():
        family = CounterMetricFamily(f"pqcity_{name}", help, labels=_PAIR)
        for pair, total in by_pair[name].items():
            family.add_metric(pair, total)
        yield family


def _refusals(sums: Counter[Row]) -> Metric:
    """Every reason starts at 0, or Prometheus would miss the first refusal of its kind."""
    family = CounterMetricFamily(
        "pqcity_refusals", "Frames refused", labels=["reason", "suspicious"]
    )
    for reason in Reason:
        labels = [reason.value, str(reason.suspicious).lower()]
        family.add_metric(labels, sums[reason.value, "count"])
    return family


def _steps(sums: Counter[Row], pairs: dict[int, Row]) -> Metric:
    counts: dict[Row, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS_NS) + 1))
    times = Counter[Row]()
    for (profile, step, ns, _), frames in sums.items():
        labels = (*pairs[profile], STEPS[step])
        counts[labels][bisect_left(BUCKETS_NS, ns)] += frames
        times[labels] += ns * frames
    help = "Time of each cryptographic step, to within 6.25%"
    family = HistogramMetricFamily("pqcity_step_seconds", help, labels=[*_PAIR, "step"])
    bounds = [*(str(ns / 1e9) for ns in BUCKETS_NS), "+Inf"]
    for labels, each in counts.items():
        family.add_metric(
            labels, list(zip(bounds, accumulate(each), strict=True)), times[labels] / 1e9
        )
    return family
