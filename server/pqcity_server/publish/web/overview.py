"""The state of the whole city, from roll-ups alone, for the page and the metrics to share."""

import time
from collections import Counter, defaultdict
from itertools import accumulate
from threading import Lock
from typing import NamedTuple

from ...store import Database, Row
from ...store.rollups import HOUR
from ..grafana import silence
from ..grafana.sql import in_dialect

REST = 10  # an overview is reused for this many times as long as it took to make
SERIES_AT_ONCE = 500
STEPS = (
    *("encapsulate", "encrypt", "node_hash", "sign"),
    *("server_hash", "verify", "decapsulate", "decrypt"),
)


class Node(NamedTuple):
    node: str
    state: str
    last_seen: float | None
    kem: str | None
    signature: str | None
    backlog: int | None
    source_errors: str | None
    device: str


class Series(NamedTuple):
    id: int
    name: str
    property: str | None
    unit: str | None
    district: str | None
    node: str
    last_time: float
    cadence: float | None
    state: str  # active, new, silent or revoked, as on Grafana's panels


class Cost(NamedTuple):
    kem: str
    signature: str
    device: str
    messages: int
    wire_bytes: float  # of the mean message
    steps: list[int]  # the median of each, in nanoseconds


class Overview(NamedTuple):
    """Counts and costs are those of this hour and the 23 before it."""

    time: float
    nodes: list[Node]
    series: list[Series]
    districts: list[Row]  # district, property, unit, mean, low and high, since the last hour began
    readings: int
    costs: list[Cost]
    refusals: list[Row]  # reason, suspicious, count, latest time, how many names, and one of them


class Watch:
    """However many people look, the database spends at most a tenth of its time on overviews."""

    def __init__(self) -> None:
        self._lock, self._due = Lock(), 0.0
        self._latest: Overview | None = None

    def look(self, db: Database) -> Overview:
        with self._lock:
            began = time.monotonic()
            if not self._latest or began >= self._due:
                self._latest = survey(db, time.time())
                self._due = began + REST * (time.monotonic() - began)
            return self._latest


def survey(db: Database, now: float) -> Overview:
    hour = int(now // HOUR) * HOUR
    since = hour - 23 * HOUR
    nodes = db.rows(f"SELECT {', '.join(Node._fields)} FROM nodes ORDER BY node")
    districts = db.rows(
        "SELECT s.district, s.property, s.unit, sum(h.total) / sum(h.numbers), min(h.low),"
        " max(h.high) FROM hourly h JOIN series_info s ON s.id = h.series_id"
        " WHERE h.hour BETWEEN ? AND ? AND h.numbers > 0 AND s.district IS NOT NULL"
        " AND s.property IS NOT NULL GROUP BY 1, 2, 3 ORDER BY 2, 3, 1",
        *(hour - HOUR, hour),
    )
    refusals = db.rows(
        "SELECT reason, suspicious, CAST(sum(count) AS BIGINT), max(time), count(DISTINCT node),"
        " max(node) FROM refusal WHERE hour >= ? GROUP BY 1, 2 ORDER BY 2 DESC, 3 DESC",
        since,
    )
    traffic = db.rows(
        "SELECT p.kem, p.signature, p.device, p.mode, CAST(sum(frames) AS BIGINT),"
        " CAST(sum(wire_bytes) AS BIGINT), CAST(sum(readings) AS BIGINT) FROM ("
        "SELECT profile, sum(frames) AS frames, sum(wire_bytes) AS wire_bytes,"
        " sum(readings) AS readings FROM traffic WHERE hour >= ? GROUP BY profile"
        ") t JOIN profile p ON p.id = t.profile GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC",
        since,
    )
    return Overview(
        now,
        [Node(*row) for row in nodes],
        _series(db),
        districts,
        sum(row[-1] for row in traffic),
        _costs(db, traffic, since),
        refusals,
    )


def _series(db: Database) -> list[Series]:
    """By the dashboards' own rule for silence, applied to a range of ids at a time."""
    pulse = silence.pulse("series_info s WHERE s.id >= ? AND s.id < ?")
    pulse = in_dialect(pulse, db.dialect)
    query = (
        f"WITH {pulse} SELECT s.id, coalesce(s.label, s.name, 'Series ' || s.series), s.property,"
        " s.unit, s.district, p.node, p.last_time, p.cadence, p.state"
        " FROM pulse p JOIN series_info s ON s.id = p.id"
    )
    series, end = list[Series](), 0
    while (start := db.value("SELECT min(id) FROM series_info WHERE id >= ?", end)) is not None:
        end = start + SERIES_AT_ONCE
        series += (Series(*row) for row in db.rows(query, start, end))
    return sorted(series, key=lambda each: (each.name, each.id))


def _costs(db: Database, traffic: list[Row], since: int) -> list[Cost]:
    """Of messages only: a channel's frames run two of the eight steps."""
    histograms: dict[Row, Counter[int]] = defaultdict(Counter)
    for *key, ns, frames in db.rows(
        "SELECT p.kem, p.signature, p.device, t.step, t.ns, CAST(sum(t.frames) AS BIGINT)"
        " FROM step_time t JOIN profile p ON p.id = t.profile"
        " WHERE t.hour >= ? AND p.mode = 'message' GROUP BY 1, 2, 3, 4, 5",
        since,
    ):
        histograms[tuple(key)][ns] = frames
    costs = []
    for kem, signature, device, mode, frames, wire_bytes, _ in traffic:
        if mode == "message":
            steps = [_median(histograms[kem, signature, device, n]) for n in range(len(STEPS))]
            costs.append(Cost(kem, signature, device, frames, wire_bytes / frames, steps))
    return costs


def _median(histogram: Counter[int]) -> int:
    buckets, half = sorted(histogram), histogram.total() / 2
    running = accumulate(histogram[ns] for ns in buckets)
    return next((ns for ns, seen in zip(buckets, running, strict=True) if seen >= half), 0)
