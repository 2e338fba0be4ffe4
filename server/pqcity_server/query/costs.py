"""What one signed message costs. A channel's frames are left out: they run two of its steps."""

from typing import NamedTuple

from pqcity_core.protocol.trial import Pair

from ..store import Database, Row
from ..store.rollups import HOUR
from . import ranking
from .ranking import STEPS as STEPS
from .ranking import Verdict

DAY = 24 * HOUR
DAYS = 7  # a quiet node signs about one message a day
NODE_MESSAGES, NODE_BATCHES = 100, 20_000  # a node's latest, among its latest batches
NODE_TRIAL_MESSAGES = 1000
_TIMES = ", ".join(f"{step}_ns" for step in STEPS)


class Time(NamedTuple):
    """A median and its 95% interval, in nanoseconds. All are 0 if it was not timed."""

    median: int = 0
    low: int = 0
    high: int = 0


class Cost(NamedTuple):
    pair: Pair
    device: str
    is_from_trials: bool
    messages: int
    nodes: int  # that use the pair on this device
    pair_bytes: int | None  # of its capsule and its signature, whatever the payload
    own: Time  # of the steps that are the pair's own
    verdict: Verdict
    ratio: float | None  # to the quickest, if it is slower
    steps: list[Time]

    @property
    def total(self) -> int:
        return sum(step.median for step in self.steps)

    @property
    def ranking(self) -> str:
        return f"{self.ratio:,.1f} times as long" if self.ratio else self.verdict.value


def of_fleet(db: Database, now: float) -> list[Cost]:
    """Over today and the `DAYS` before it."""
    samples = """SELECT kem, signature, device, mode, step, ns, sum(frames) AS frames
        FROM step_day t JOIN profile p ON p.id = t.profile WHERE t.day >= ?
        GROUP BY 1, 2, 3, 4, 5, 6"""
    return _ranked(db, samples, (int(now // DAY) - DAYS) * DAY)


def of_trial(db: Database, trial: int) -> list[Cost]:
    return _ranked(db, ranking.samples_of("SELECT * FROM trial_message WHERE trial = ?"), trial)


def of_node(db: Database, node: int) -> tuple[list[Cost], float] | None:
    """Of its latest messages and trials, with its own pair first, and when the last one came."""
    messages = f"""SELECT * FROM (
        SELECT b.time, b.profile, {_TIMES} FROM (SELECT id, profile, time FROM batch WHERE node = ?
            ORDER BY epoch DESC, sequence DESC LIMIT {NODE_BATCHES}) b
        CROSS JOIN profile p LEFT JOIN batch_steps t ON t.batch = b.id
        WHERE p.id = b.profile AND p.mode = 'message'
        ORDER BY b.time DESC LIMIT {NODE_MESSAGES}) telemetry
    UNION ALL SELECT * FROM (SELECT time, profile, {_TIMES} FROM trial_message WHERE node = ?
        ORDER BY time DESC LIMIT {NODE_TRIAL_MESSAGES}) trials"""
    if not (found := _ranked(db, ranking.samples_of(messages), node, node)):
        return None
    own = db.row("SELECT kem, signature FROM node WHERE id = ?", node)
    last = db.value(f"SELECT max(time) FROM ({messages}) m", node, node)
    return sorted(found, key=lambda cost: cost.pair != own), last


def _ranked(db: Database, samples: str, *values: object) -> list[Cost]:
    """For each pair and device. Those that most nodes use come first."""
    costs: dict[Row, Cost] = {}
    for kem, signature, device, mode, verdict, ratio, pair_bytes, *numbers in db.rows(
        f"""WITH {ranking.tables(samples)}
        SELECT kem, signature, device, mode, verdict, ratio, pair_bytes, messages, nodes, step,
            own, r.low, r.high, median, s.low, s.high
        FROM ranked r JOIN steps s USING (kem, signature, device, mode)
        ORDER BY nodes DESC, device, own, kem, signature""",
        *values,
    ):
        messages, nodes, step, *times = map(int, numbers)
        cost = Cost(
            pair=Pair(kem, signature),
            device=device,
            is_from_trials=mode == "trial",
            messages=messages,
            nodes=nodes,
            pair_bytes=pair_bytes,
            own=Time(*times[:3]),
            verdict=Verdict(verdict),
            ratio=ratio and float(ratio),
            steps=[Time()] * len(STEPS),
        )
        costs.setdefault((kem, signature, device), cost).steps[step] = Time(*times[3:])
    return list(costs.values())
