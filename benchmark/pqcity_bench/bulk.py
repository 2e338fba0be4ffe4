"""Filling a new SQLite store by bulk SQL, which is far quicker than ingest."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pqcity_server.query.costs import STEPS
from pqcity_server.store.rollups import HOUR, bucket

HOUR_OF_TIME = f"CAST(time / {HOUR} AS INTEGER) * {HOUR}"

_ROLLUPS = (
    f"""INSERT INTO hourly (hour, series_id, readings, numbers, total, low, high, last_time)
    SELECT {HOUR_OF_TIME}, series_id, count(*), count(value), total(value), min(value), max(value),
        max(time) FROM reading WHERE state = 1 GROUP BY 1, 2""",
    """INSERT INTO arrival SELECT CAST(time / 60 AS INTEGER) * 60, 0, min(id), max(id)
    FROM batch GROUP BY 1""",
    f"""INSERT INTO traffic SELECT {HOUR_OF_TIME}, node, profile, count(*), sum(readings),
        sum(payload_bytes), sum(wire_bytes) FROM batch GROUP BY 1, 2, 3""",
    *(
        f"""INSERT INTO step_time SELECT {HOUR_OF_TIME}, profile, {n}, bucket({step}_ns), count(*)
        FROM batch JOIN batch_steps ON batch = id GROUP BY 1, 2, 4"""
        for n, step in enumerate(STEPS)
    ),
    """INSERT INTO step_day SELECT hour / 86400 * 86400, profile, step, ns, sum(frames)
    FROM step_time GROUP BY 1, 2, 3, 4""",
)


@contextmanager
def filling(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, which ends by rolling up all its rows. The server must not be running."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.create_function("bucket", 1, bucket, deterministic=True)
        for pragma in ("journal_mode = OFF", "synchronous = OFF", "cache_size = -500000"):
            db.execute(f"PRAGMA {pragma}")
        db.execute("BEGIN")
        yield db
        for statement in _ROLLUPS:
            db.execute(statement)
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")
