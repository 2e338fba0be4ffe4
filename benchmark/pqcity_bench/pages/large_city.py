"""Fills a new SQLite store with an invented city, by bulk SQL and not through ingest.

Each node sends three series every 15 minutes. The last node sends one series every second instead,
which holds a tenth of all readings, and moves. Of each hundred nodes, one is silent, one has a
failing source, and one a backlog and lost readings. Two series in three are public. Batches have no
seals, so nothing here can be proved.
"""

from pathlib import Path

from pqcity_server.query.costs import STEPS
from pqcity_server.store import IDS_A_BATCH

from ..bulk import HOUR_OF_TIME, filling

PERIOD, FAST_BATCH = 900, 10
MEASURES = (("NO₂", "µg/m³"), ("Air temperature", "°C"), ("Noise", "dB"))
SOME_DISTRICTS = "District *[02468]", "District *[13]"  # 28 of the 40
_PAIRS = (("X-Wing", "ML-DSA-65"), ("ML-KEM-768", "Falcon-512"))
_SILENT = "(n.id % 100 = 1) * 6 * 3600"  # seconds
_PLACE = (  # each of the 40 districts is a cell of a grid, over which its nodes are scattered
    "48.7 + (id % 40 / 8 + id * 7919 % 997 / 997.0) * 0.03,"
    " 9.0 + (id % 8 + id * id % 991 / 991.0) * 0.045"
)
_ON_A_BUS = (
    """printf(',"FeatureOfInterest":{"feature":{"type":"Point","coordinates":[%f,%f]}}',"""
    " 9.1 + abs(time % 7200 - 3600) / 2e4, 48.72 + abs(time % 5000 - 2500) / 3e4)"
)


def fill(path: Path, nodes: int, readings: int, now: float, period: int = PERIOD) -> None:
    """`period` is the seconds between a node's readings. The server must not be running."""
    fast = readings // 10 // FAST_BATCH
    rounds = -(-(readings - fast * FAST_BATCH) // ((nodes - 1) * len(MEASURES)))
    with filling(path) as db:
        for statement in _fleet(nodes, now) + _telemetry(nodes, rounds, fast, now, period):
            db.execute(statement)


def _count(name: str, end: int) -> str:
    """Defines `name`, with `i` from 0 to just before `end`."""
    return f"WITH RECURSIVE {name} (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM {name} LIMIT {end})"


def _fleet(nodes: int, now: float) -> list[str]:
    return [
        *(
            f"""INSERT INTO profile VALUES (NULL, 'Pi 4', 'server', 'mqtt', '{mode}', '{kem}',
                '{signature}', 'AES-256-GCM', '', '', '', '', '', '')"""
            for mode in ("channel", "message")
            for kem, signature in _PAIRS
        ),
        f"""{_count("each", nodes)}
        INSERT INTO node (id, name, identity, enrolled, last_seen, device, kem, signature, district)
        SELECT n.id, printf('pi-%05d', n.id), x'00', {now - 30 * 86400}, {now} - {_SILENT},
            p.device, p.kem, p.signature, 'District ' || (n.id % 40)
        FROM (SELECT i + 1 AS id FROM each) n JOIN profile p ON p.id = n.id % 2 + 1""",
        "INSERT INTO source (id, node, name) SELECT id, id, 'invented' FROM node",
        *(
            f"""INSERT INTO series_info (source, series, name, property, unit, district, high,
                public, latitude, longitude)
            SELECT id, {n}, 'Street ' || id || ', {measure}', '{measure}', '{unit}', district, 29.5,
                {n} < 2, {_PLACE}
            FROM node WHERE id < {nodes} OR {n} = 0"""
            for n, (measure, unit) in enumerate(MEASURES)
        ),
        """INSERT INTO heartbeat (node, epoch, sequence, time, version, backlog, backlog_age,
            quarantined, lost, bytes_sent, backlog_growth, source_errors)
        SELECT id, 1, 1, last_seen, '1.0.0', (id % 100 = 2) * 900, 3600, 0, (id % 100 = 2) * 5, 0,
            0, iif(id % 100 = 3, 'invented: the service does not answer', NULL) FROM node""",
        f"""{_count("past", 7 * 6)} INSERT INTO backlog_history
        SELECT n.id, {int(now) // PERIOD * PERIOD} - i * 4 * 3600, 0, 0
        FROM node n CROSS JOIN past""",
    ]


def _telemetry(nodes: int, rounds: int, fast: int, now: float, period: int) -> list[str]:
    """One batch of each node's day is a signed message."""
    into = """INSERT INTO batch (node, epoch, sequence, records, source, seed, time,
        elapsed, tag, profile, readings, payload_bytes, wire_bytes)"""

    def row(time: str, readings: int, batches_a_day: int) -> str:
        signed = f"((n.id + i) % {batches_a_day} = 0)"
        return f"""SELECT n.id, 1, i, {readings}, n.id, x'00', {time}, 0, x'00',
            n.id % 2 + 1 + 2 * {signed}, {readings}, 300, 100 + 5000 * {signed}"""

    steps = ", ".join(f"{20_000 * n} + abs(random() % 9000)" for n in range(1, len(STEPS) + 1))
    slow_time = f"{now} - ({rounds - 1} - i) * {period} - n.id % 60 - {_SILENT}"
    return [
        f"""{_count("round", rounds)} {into} {row(slow_time, len(MEASURES), 86400 // period)}
        FROM round CROSS JOIN node n WHERE n.id < {nodes}""",
        f"""{_count("round", fast)} {into}
        {row(f"{now} - ({fast - 1} - i) * {FAST_BATCH}", FAST_BATCH, 86400 // FAST_BATCH)}
        FROM round CROSS JOIN node n WHERE n.id = {nodes}""",
        "INSERT INTO batch_root SELECT id, x'00' FROM batch",
        f"INSERT INTO batch_steps SELECT id, {steps} FROM batch WHERE profile > 2",
        f"""{_count("place", FAST_BATCH)}
        INSERT INTO reading (id, source, series_id, key, time, value, zoneless, shape, result_text,
            result_time_text, own_shape)
        SELECT id, source, series, printf('%012d', id), time, value, 0, 0, '', '',
            '{{"result":' || value || iif(source = {nodes}, {_ON_A_BUS}, '') || '}}'
        FROM (SELECT b.id * {IDS_A_BATCH} + i AS id, b.source, s.id AS series,
                b.time - i * (b.node = {nodes}) AS time,
                (b.sequence + s.id + i) % 300 / 10.0 AS value
            FROM batch b CROSS JOIN place CROSS JOIN series_info s
            WHERE i < b.readings AND s.source = b.source
                AND s.series = CAST(i * (b.node < {nodes}) AS TEXT))""",
        f"""INSERT OR IGNORE INTO refusal SELECT {HOUR_OF_TIME}, printf('pi-%05d', node),
            iif(id % 7, 'duplicate', 'bad-signature'), id % 7 = 0, time, 1
        FROM batch WHERE id % 101 = 0""",
    ]
