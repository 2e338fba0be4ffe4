"""SQLite starts its WAL afresh only when no reader is in it, which constant readers never allow."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pqcity_server.store import open_store, sqlite, sqlite_path
from support.city import write_page

LIMIT, WRITE = 1_000_000, 100_000
AS_GRAFANA = """import os, sqlite3, sys
if os.geteuid() == 0:
    os.setuid(65534)
print(sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True).execute(sys.argv[2]).fetchone()[0])
"""


@pytest.fixture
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


@pytest.mark.usefixtures("small_limits")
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


@pytest.mark.usefixtures("small_limits")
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


def read_as_grafana(folder, query):
    """From a copy of the files that it may not write, in a folder that it may not write."""
    with TemporaryDirectory() as data:
        for file in sqlite_path(folder).parent.iterdir():
            Path(shutil.copy(file, data)).chmod(0o444)
        Path(data).chmod(0o555)
        command = [sys.executable, "-c", AS_GRAFANA, f"{data}/telemetry.db", query]
        return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def log_bytes(folder):
    return Path(f"{sqlite_path(folder)}-wal").stat().st_size


def test_a_closed_store_has_an_empty_log_and_opens_without_the_right_to_write(server):
    with closing(begin_reading(server)):
        assert write(server, 1) > WRITE
        open_store(server.folder).close()  # as a command does, which leaves a reader its pages
        assert log_bytes(server.folder) > WRITE
    server.stop()
    assert log_bytes(server.folder) == 0
    assert read_as_grafana(server.folder, "SELECT max(id) FROM record") == 1


@pytest.mark.system
def test_a_server_that_stops_beside_an_open_grafana_leaves_no_log(city, tmp_path):
    city.deliver(city.start().enrol("pi"), write_page(tmp_path / "page.json", range(500)))
    with closing(begin_reading(city)) as grafana:
        grafana.rollback()
        assert log_bytes(city.folder) > 0
        city.stop()
        assert log_bytes(city.folder) == 0
        assert grafana.execute("SELECT count(*) FROM readings").fetchone() == (500,)
    assert read_as_grafana(city.folder, "SELECT count(*) FROM readings") == 500
