"""SQLite starts its WAL afresh only when no reader is in it, which constant readers never allow."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest

from pqcity_server.store import sqlite, sqlite_path

LIMIT, WRITE = 1_000_000, 100_000


@pytest.fixture(autouse=True)
def small_limits(server, monkeypatch):
    monkeypatch.setattr(sqlite, "WAL_LIMIT", LIMIT)
    server.db.rows(f"PRAGMA wal_autocheckpoint = {LIMIT // 4 // 4096}")


def begin_reading(server):
    uri = f"file:{sqlite_path(server.folder)}?mode=ro"
    reader = sqlite3.connect(uri, uri=True, isolation_level=None)
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM record").fetchone()
    return reader


def write(server, id):
    """Returns the WAL's size."""
    server.db.insert("record", [(id, 0, "", bytes(WRITE))])
    return Path(f"{sqlite_path(server.folder)}-wal").stat().st_size


@pytest.mark.parametrize("upkeep", [True, False])
def test_upkeep_bounds_the_wal_under_readers_that_always_overlap(server, upkeep):
    held, sizes = begin_reading(server), []

    def hand_over():
        nonlocal held
        with closing(held):
            held = begin_reading(server)

    with ThreadPoolExecutor(1) as ingest:
        for id in range(40):
            hand_over()
            sizes.append(write(server, id))
            if upkeep:
                chores = ingest.submit(server.upkeep)
                while not wait([chores], 0.005).done:
                    hand_over()
                chores.result()
    held.close()
    assert max(sizes) < LIMIT + 2 * WRITE if upkeep else max(sizes) > 4 * LIMIT


def test_a_reader_that_never_ends_does_not_stop_ingest(server, monkeypatch):
    server.db.rows("PRAGMA busy_timeout = 10")
    monkeypatch.setattr(sqlite, "PAUSE_SECONDS", 0)
    with closing(begin_reading(server)):
        for id in range(15):
            size = write(server, id)
            server.upkeep()
        assert size > LIMIT
    server.upkeep()
    assert write(server, 15) < 2 * WRITE
