"""Fills a new SQLite store with a month of an invented city, by bulk SQL and not through ingest.

It has 100 nodes on 12 pairs and devices, and 1,000 series, half of them of one measure. A batch
holds one reading of each of its node's series. Observations share Toronto's shape. Batches have no
seals, since no panel reads them.
"""

import sqlite3
from itertools import product
from pathlib import Path

from pqcity_core.shapes import split
from pqcity_server.query.costs import STEPS
from pqcity_server.store import IDS_A_BATCH

from .. import workload
from ..bulk import HOUR_OF_TIME, filling

DAYS, NODES, SERIES_A_NODE, DISTRICTS = 30, 100, 10, 12
_PAIRS = list(product(("X-Wing", "ML-KEM-768", "HQC-128"), ("ML-DSA-65", "Falcon-512")))
_PROFILES = [(device, *pair) for device in ("Pi Zero 2 W", "Pi 4") for pair in _PAIRS]
_MEASURES = [("Air temperature", "°C")] * 5 + [(f"Measure {n}", "µg/m³") for n in range(5)]
_CHANCE = "(abs(random() % 10000) / 10000.0)"
_SPREAD = f"(1 + {_CHANCE} + 2 * {_CHANCE} * {_CHANCE} * {_CHANCE})"  # skewed, over two octaves


def fill(path: Path, readings: int, now: float) -> None:
    """The server must not be running."""
    batches, start = readings // SERIES_A_NODE, now - DAYS * 86400
    with filling(path) as db:
        _registry(db, start, now)
        for statement in _rows(batches, start, now):
            db.execute(statement)


def _registry(db: sqlite3.Connection, start: float, now: float) -> None:
    shape = split(workload.observation(0))
    assert shape
    db.execute("INSERT INTO shape VALUES (1, 1, x'00', 0, ?)", (shape[4],))
    for device, kem, signature in _PROFILES:
        db.execute(
            "INSERT INTO profile VALUES (NULL, ?, 'server', 'mqtt', 'message', ?, ?,"
            " 'AES-256-GCM', '', '', '', '', '', '')",
            (device, kem, signature),
        )
    for node in range(1, NODES + 1):
        db.execute(
            "INSERT INTO node (id, name, identity, enrolled, last_seen, device, kem, signature)"
            " VALUES (?, ?, x'00', ?, ?, ?, ?, ?)",
            (node, f"pi-{node:03}", start, now, *_PROFILES[node % len(_PROFILES)]),
        )
        db.execute("INSERT INTO source VALUES (?, ?, 'invented')", (node, node))
        for series, measure in enumerate(_MEASURES):
            db.execute(
                "INSERT INTO series_info (source, series, name, property, unit, latitude,"
                " longitude) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (node, series, f"Sensor {node}.{series}", *measure, 53 + node / 500, series / 50),
            )


def districts() -> str:
    """For the end of `server.toml`."""
    rule = '[[series]]\nnode = "pi-{:03}"\ndistrict = "District {}"\n'
    return "".join(rule.format(node, node % DISTRICTS + 1) for node in range(1, NODES + 1))


def _rows(batches: int, start: float, now: float) -> list[str]:
    steps = (f"CAST({20_000 * (n + 1)} * {_SPREAD} AS INTEGER)" for n in range(len(STEPS)))
    return [
        f"""WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {batches})
        INSERT INTO batch (id, node, epoch, sequence, records, source, seed, time,
            elapsed, tag, profile, readings, payload_bytes, wire_bytes)
        SELECT i, i % {NODES} + 1, 1, i, {SERIES_A_NODE}, i % {NODES} + 1,
            randomblob(16), {start} + i * {(now - start) / batches}, 0, randomblob(16),
            (i % {NODES} + 1) % {len(_PROFILES)} + 1, {SERIES_A_NODE}, 4270, 5200
        FROM n""",
        "INSERT INTO batch_root SELECT id, randomblob(32) FROM batch",
        f"INSERT INTO batch_steps SELECT id, {', '.join(steps)} FROM batch",
        f"""INSERT INTO reading
        SELECT b.id * {IDS_A_BATCH} + s.series, b.source, s.id, 1, printf('%09d', b.id), b.time,
            (b.id + s.id) % 300 / 10.0, 0, 1, char(3),
            printf('%.1f', (b.id + s.id) % 300 / 10.0), '', ''
        FROM batch b CROSS JOIN series_info s WHERE s.source = b.source""",
        f"""INSERT INTO correction
        SELECT id * {IDS_A_BATCH}, id * {IDS_A_BATCH} + 1, time FROM batch WHERE id % 100 = 0""",
        f"""INSERT OR IGNORE INTO refusal SELECT {HOUR_OF_TIME}, printf('pi-%03d', node),
            iif(id % 7, 'duplicate', 'bad-signature'), id % 7 = 0, time, 1
        FROM batch WHERE id % 101 = 0""",
    ]
