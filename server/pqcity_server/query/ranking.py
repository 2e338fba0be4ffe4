"""The one rule by which pairs are ranked. It is SQL, so that Grafana's panels share it.

Only like is compared with like: one kind of device, and either trials or telemetry. A day's lone
message finds the caches cold, and a trial's do not. Only a pair's own four steps count, since the
other four grow with the payload.
"""

from enum import StrEnum

STEPS = (
    "encapsulate",
    "encrypt",
    "node_hash",
    "sign",
    "server_hash",
    "verify",
    "decapsulate",
    "decrypt",
)
OWN_STEPS = tuple(map(STEPS.index, ("encapsulate", "sign", "verify", "decapsulate")))
ENOUGH = 20  # messages
MARGIN = 1.0625  # the histograms' accuracy; intervals that come this close are a tie
_Z_SQUARED = 3.84  # for 95%
_PAIR = "kem, signature, device"


class Verdict(StrEnum):
    QUICKEST = "the quickest"
    TIE = "a tie for quickest"
    SLOWER = "slower"
    TOO_FEW = "too few to rank"
    ALONE = "nothing to compare"


def tables(samples: str) -> str:
    """Defines two tables, for a WITH. `samples` has kem, signature, device, mode, step, ns and
    frames, which is how many messages took that long.

    `steps` has each step's median, p95, and the median's 95% interval, which lies between the two
    ranks that are 0.98 √n from the middle. `ranked` has a row for each pair and device, with the
    mode that it goes by: trials if they are enough, or else whichever has more. Its interval runs
    from the sum of its own steps' lows to the sum of their highs, which errs on the wide side.
    """
    one_step = f"PARTITION BY {_PAIR}, mode, step"
    is_far = f"(2 * below - frames) * (2 * below - frames) > {_Z_SQUARED} * frames"
    alike = "OVER (PARTITION BY device, mode, is_enough)"
    return f"""
running AS (
    SELECT {_PAIR}, mode, step, ns,
        sum(frames) OVER ({one_step} ORDER BY ns) AS below, sum(frames) OVER ({one_step}) AS frames
    FROM ({samples}) samples WHERE mode != 'channel' AND ns IS NOT NULL),
steps AS MATERIALIZED (
    SELECT {_PAIR}, mode, step, max(frames) AS frames,
        min(ns) FILTER (WHERE below * 2 >= frames) AS median,
        min(ns) FILTER (WHERE below * 2 >= frames OR NOT {is_far}) AS low,
        coalesce(min(ns) FILTER (WHERE below * 2 >= frames AND {is_far}), max(ns)) AS high,
        min(ns) FILTER (WHERE below * 20 >= frames * 19) AS p95
    FROM running GROUP BY 1, 2, 3, 4, 5),
summed AS (
    SELECT {_PAIR}, mode, max(frames) AS messages,
        sum(median) AS own, sum(low) AS low, sum(high) AS high,
        CASE WHEN min(frames) >= {ENOUGH} AND count(*) = {len(OWN_STEPS)} THEN 1 ELSE 0 END
            AS is_enough
    FROM steps WHERE step IN {OWN_STEPS} GROUP BY 1, 2, 3, 4),
preferred AS (
    SELECT *, row_number() OVER (PARTITION BY {_PAIR} ORDER BY
        CASE mode WHEN 'trial' THEN is_enough ELSE 0 END DESC, messages DESC, mode) AS choice
    FROM summed),
compared AS (
    SELECT *, count(*) {alike} AS rivals, min(own) {alike} AS least,
        CASE WHEN low <= {MARGIN} * min(high) {alike} THEN 1 ELSE 0 END AS may_lead
    FROM preferred WHERE choice = 1),
ranked AS (
    SELECT {_PAIR}, mode, messages, own, low, high,
        CASE WHEN is_enough = 0 THEN '{Verdict.TOO_FEW}'
            WHEN rivals = 1 THEN '{Verdict.ALONE}'
            WHEN may_lead = 0 THEN '{Verdict.SLOWER}'
            WHEN sum(may_lead) {alike} > 1 THEN '{Verdict.TIE}'
            ELSE '{Verdict.QUICKEST}' END AS verdict,
        CASE WHEN is_enough = 1 AND may_lead = 0 THEN 1.0 * own / nullif(least, 0) END AS ratio,
        (SELECT k.output_bytes + s.output_bytes FROM algorithm k CROSS JOIN algorithm s
            WHERE k.name = c.kem AND s.name = c.signature) AS pair_bytes,
        (SELECT count(*) FROM node n WHERE n.revoked IS NULL AND n.retired IS NULL
            AND n.kem = c.kem AND n.signature = c.signature AND n.device = c.device) AS nodes
    FROM compared c)"""


def samples_of(messages: str) -> str:
    """From a query with a message's `profile` and its eight times in each row."""
    numbers = " UNION ALL ".join(f"SELECT {number} AS step" for number in range(len(STEPS)))
    times = " ".join(f"WHEN {number} THEN {step}_ns" for number, step in enumerate(STEPS))
    return f"""SELECT {_PAIR}, mode, step, CASE step {times} END AS ns, 1 AS frames
        FROM ({messages}) m JOIN profile p ON p.id = m.profile CROSS JOIN ({numbers}) eight"""
