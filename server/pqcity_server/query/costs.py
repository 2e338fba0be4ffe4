"""What one signed message costs. A channel's frames are left out: they run two of its steps."""

from collections import Counter, defaultdict
from itertools import accumulate
from statistics import fmean, median_low
from typing import NamedTuple

from ..store import Database, Row
from ..store.rollups import HOUR

DAY = 24 * HOUR
DAYS = 7  # a quiet node signs about one message a day
STEPS = (
    *("encapsulate", "encrypt", "node_hash", "sign"),
    *("server_hash", "verify", "decapsulate", "decrypt"),
)
NODE_MESSAGES, NODE_BATCHES = 100, 20_000  # a node's latest, among its latest batches


class Cost(NamedTuple):
    kem: str
    signature: str
    device: str
    messages: int
    wire_bytes: float  # of the mean message
    steps: list[int]  # the median of each, in nanoseconds; 0 if it was not timed

    @property
    def total(self) -> int:
        return sum(self.steps)


def of_fleet(db: Database, now: float) -> list[Cost]:
    """For each pair and device, over today and the `DAYS` before it. The busiest come first."""
    since = (int(now // DAY) - DAYS) * DAY
    histograms: dict[Row, Counter[int]] = defaultdict(Counter)
    for *key, ns, frames in db.rows(
        "SELECT p.kem, p.signature, p.device, t.step, t.ns, CAST(sum(t.frames) AS BIGINT)"
        " FROM step_day t JOIN profile p ON p.id = t.profile"
        " WHERE t.day >= ? AND p.mode = 'message' GROUP BY 1, 2, 3, 4, 5",
        since,
    ):
        histograms[tuple(key)][ns] = frames
    costs = []
    for kem, signature, device, frames, wire_bytes in db.rows(
        "SELECT p.kem, p.signature, p.device, CAST(sum(t.frames) AS BIGINT),"
        " CAST(sum(t.wire_bytes) AS BIGINT) FROM traffic t CROSS JOIN profile p"
        " WHERE t.hour >= ? AND p.id = t.profile AND p.mode = 'message'"
        " GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3",
        since,
    ):
        steps = [_median(histograms[kem, signature, device, n]) for n in range(len(STEPS))]
        costs.append(Cost(kem, signature, device, frames, wire_bytes / frames, steps))
    return costs


def of_node(db: Database, node: int) -> tuple[Cost, float] | None:
    """Of its latest messages with the pair of the last one, and when that one came."""
    columns = ", ".join(f"{step}_ns" for step in STEPS)
    rows = db.rows(
        f"SELECT p.kem, p.signature, p.device, b.time, b.wire_bytes, {columns} FROM ("
        "SELECT id, profile, time, wire_bytes FROM batch WHERE node = ?"
        " ORDER BY epoch DESC, sequence DESC LIMIT ?) b CROSS JOIN profile p"
        " LEFT JOIN batch_steps t ON t.batch = b.id"
        " WHERE p.id = b.profile AND p.mode = 'message' ORDER BY b.time DESC LIMIT ?",
        *(node, NODE_BATCHES, NODE_MESSAGES),
    )
    if not rows:
        return None
    kem, signature, device, time = rows[0][:4]
    sizes, *times = zip(*(row[4:] for row in rows if row[:3] == rows[0][:3]), strict=True)
    steps = [median_low([ns for ns in each if ns] or [0]) for each in times]
    return Cost(kem, signature, device, len(sizes), fmean(sizes), steps), time


def _median(histogram: Counter[int]) -> int:
    buckets, half = sorted(histogram), histogram.total() / 2
    running = accumulate(histogram[ns] for ns in buckets)
    return next((ns for ns, seen in zip(buckets, running, strict=True) if seen >= half), 0)
