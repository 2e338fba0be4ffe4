"""The Cryptography dashboard: what each algorithm pair costs in time and in bytes."""

from ...query import ranking
from .model import Dashboard, Panel
from .sql import FROM, HOUR, PAIR, TO, TRAFFIC, bars, real

STEPS = (
    "Encapsulate",
    "Encrypt",
    "Node hash",
    "Sign",
    "Server hash",
    "Verify",
    "Decapsulate",
    "Decrypt",
)
QUIET_DAYS = 9  # a node signs about daily, and at the latest when it syncs, every eight days
_ACCURACY = (
    "From histograms, so within 6.25%, over every hour that the range touches. A pair in use that "
    f"signed nothing in the range shows its messages of the {QUIET_DAYS} days before."
)

# Whole days come from the daily histograms, and the hours before and after from the hourly ones.
_DAY = 24 * HOUR
_FIRST, _END = f"({FROM} + {_DAY - 1}) / {_DAY} * {_DAY}", f"{TO} / {_DAY} * {_DAY}"
_COUNTS = f"""
    SELECT profile, step, ns, frames FROM step_day WHERE day >= {_FIRST} AND day < {_END}
    UNION ALL SELECT profile, step, ns, frames FROM step_time
    WHERE hour > {FROM} - {HOUR} AND hour < {_FIRST} AND {_FIRST} <= {_END}
    UNION ALL SELECT profile, step, ns, frames FROM step_time
    WHERE hour > CASE WHEN {_FIRST} <= {_END} THEN {_END} ELSE {FROM} END - {HOUR}
        AND hour < {TO}"""

_SAMPLES = """
    SELECT kem, signature, device, mode, step, ns, frames
    FROM buckets b JOIN profile p ON p.id = b.profile"""
_RANKED = f"""
WITH in_range AS MATERIALIZED (
    SELECT profile, step, ns, sum(frames) AS frames FROM ({_COUNTS}) counts
    GROUP BY ns, step, profile),
quiet AS MATERIALIZED (
    SELECT id FROM profile WHERE mode != 'channel' AND (kem, signature, device) IN (
        SELECT kem, signature, device FROM node WHERE last_seen >= {FROM}
        EXCEPT SELECT kem, signature, device FROM profile
        WHERE mode != 'channel' AND id IN (SELECT profile FROM in_range WHERE step = 0))),
buckets AS (
    SELECT * FROM in_range
    UNION ALL SELECT profile, step, ns, frames FROM step_day
    WHERE EXISTS (SELECT 1 FROM quiet) AND profile IN (SELECT id FROM quiet)
        AND day > {FROM} - {(QUIET_DAYS + 1) * _DAY} AND day < {FROM}),
{ranking.tables(_SAMPLES)}"""
_STEPS = "ranked p JOIN steps USING (kem, signature, device, mode)"
_IN_USE_FIRST = "nodes DESC, kem, signature, device"


def _stacks(title: str, figure: str) -> Panel:
    columns = (
        f'{real(f"max({figure}) FILTER (WHERE step = {step})")} AS "{name}"'
        for step, name in enumerate(STEPS)
    )
    return Panel(
        "stacks",
        title,
        f"For one message: the node's four steps, then the server's. {_ACCURACY}",
        f"""{_RANKED} SELECT {PAIR} || ' on ' || device AS "Pair", {", ".join(columns)}
        FROM {_STEPS} GROUP BY nodes, kem, signature, device ORDER BY {_IN_USE_FIRST}""",
        height=11,
        unit="ns",
    )


def _rate(column: str) -> str:
    return bars(f"""
        SELECT t.time, t.seconds, {PAIR} AS line, t.total / t.seconds AS value
        FROM (SELECT time, seconds, profile, {real(f"sum({column})")} AS total
            FROM {TRAFFIC} arrived GROUP BY 1, 2, 3) t
        JOIN profile p ON p.id = t.profile""")


_NAMED = " ".join(f"WHEN {step} THEN '{name}'" for step, name in enumerate(STEPS))

CRYPTOGRAPHY = Dashboard(
    "Cryptography",
    panels=[
        Panel(
            "table",
            "Pairs",
            "A pair's own time is in encapsulate, sign, verify and decapsulate, with its 95% "
            f"interval. Pairs are ranked from {ranking.ENOUGH} messages on, on the same device, "
            "and trials only against trials. Its own bytes are its capsule and its signature.",
            f"""{_RANKED} SELECT {PAIR} AS "Pair", device AS "Device", {real("nodes")} AS "Nodes",
                coalesce(round(ratio, 1) || ' times as long', verdict) AS "Rank",
                {real("own")} AS "Own time", {real("low")} AS "From", {real("high")} AS "To",
                {real("pair_bytes")} AS "Own bytes", {real("messages")} AS "Messages",
                mode AS "Mode"
            FROM ranked p ORDER BY {_IN_USE_FIRST}""",
            width=24,
            height=7,
            units={"Own time": "ns", "From": "ns", "To": "ns", "Own bytes": "decbytes"},
        ),
        _stacks("The eight steps, median", "median"),
        _stacks("The eight steps, p95", "p95"),
        Panel(
            "table",
            "Bytes",
            "Of telemetry, so it depends on what was sent. Payload is the records before "
            "compression. On the wire is the whole frame.",
            f"""SELECT {PAIR} AS "Pair", p.mode AS "Mode", {real("sum(frames)")} AS "Frames",
                {real("sum(payload_bytes)")} / sum(frames) AS "Payload a frame",
                {real("sum(wire_bytes)")} / sum(frames) AS "On the wire a frame",
                {real("sum(wire_bytes)")} / nullif(sum(readings), 0) AS "On the wire a reading"
            FROM {TRAFFIC} t JOIN profile p ON p.id = t.profile GROUP BY 1, 2 ORDER BY 1, 2""",
            width=24,
            height=7,
            units=dict.fromkeys(
                ("Payload a frame", "On the wire a frame", "On the wire a reading"), "decbytes"
            ),
        ),
        Panel(
            "bars",
            "Readings a second",
            "As they arrived, by pair. The last bar is filling.",
            _rate("readings"),
        ),
        Panel(
            "bars",
            "Bytes a second",
            "On the wire, by pair. The last bar is filling.",
            _rate("wire_bytes"),
            unit="Bps",
        ),
        Panel(
            "table",
            "Step times",
            f"The device is the node's. Frames on a channel are left out. {_ACCURACY}",
            f"""{_RANKED} SELECT {PAIR} AS "Pair", device AS "Device",
                CASE step {_NAMED} END AS "Step", {real("median")} AS "Median",
                {real("p95")} AS "p95", {real("frames")} AS "Messages"
            FROM {_STEPS} ORDER BY {_IN_USE_FIRST}, steps.step""",
            width=24,
            height=12,
            units={"Median": "ns", "p95": "ns"},
        ),
    ],
)
