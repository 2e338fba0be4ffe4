"""The upgrade of an earlier release's folder: by itself, whole, and safe against any crash."""

import shutil
import sqlite3
import subprocess
import sys
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import pytest

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_server import store
from pqcity_server.control import registry
from pqcity_server.evidence.audit import Audit
from pqcity_server.recovery.restore import restore
from pqcity_server.recovery.upgrade import upgrade
from pqcity_server.store.sqlite import Draft
from support.simulator import Server, reading

FROZEN = Path(__file__).resolve().parents[2] / "tests" / "frozen" / "1"
# Kills itself at the given call of one of the functions that the upgrade is made of.
CRASH = """
import os, sys
from pathlib import Path
from pqcity_server.recovery.upgrade import upgrade
STEPS, left = {"_readings", "write", "_replace", "checkpoint", "rename", "rmtree"}, int(sys.argv[2])
def watch(frame, event, _):
    global left
    if event == "call" and frame.f_code.co_name in STEPS and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.setprofile(watch)
upgrade(Path(sys.argv[1]))
"""
KILL_BEFORE_COMMIT = """
import os, sys
from pathlib import Path
from pqcity_server.recovery.upgrade import upgrade
def watch(frame, event, _):
    if event == "return" and frame.f_code.co_name == "migrate":
        os.kill(os.getpid(), 9)
sys.setprofile(watch)
upgrade(Path(sys.argv[1]))
"""


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(FROZEN / "folders.tar.gz", tmp_path)
    return tmp_path / "server"


def views(folder):
    with closing(sqlite3.connect(store.sqlite_path(folder))) as db:
        names = ("readings", "versions", "series", "timings", "refusals")
        rows = {name: db.execute(f"SELECT * FROM {name} ORDER BY 1").fetchall() for name in names}
    widths = {"series": 11, "readings": 11, "versions": 12}  # the first release's columns
    return rows | {name: [row[:width] for row in rows[name]] for name, width in widths.items()}


@pytest.mark.system
def test_a_crash_at_any_step_loses_nothing(old, tmp_path):
    before, step = views(old), 0
    while True:
        folder = shutil.copytree(old, tmp_path / str(step))
        crashed = subprocess.run([sys.executable, "-c", CRASH, folder, str(step)]).returncode
        assert crashed in (0, -9) and views(folder) == before
        upgrade(folder)
        assert views(folder) == before and not list(Audit(folder).findings())
        assert not [path for path in (folder / "data").iterdir() if path.is_dir()]
        if not crashed:
            break
        step += 1
    assert step >= 8


def test_a_store_of_schema_2_is_altered_in_place_and_survives_a_kill(tmp_path):
    shutil.unpack_archive(FROZEN.with_name("2") / "folders.tar.gz", tmp_path)
    folder = tmp_path / "server"
    before, file = views(folder), store.sqlite_path(folder).stat().st_ino
    assert subprocess.run([sys.executable, "-c", KILL_BEFORE_COMMIT, folder]).returncode == -9
    with pytest.raises(PqcityError, match="Restart the server to upgrade"):
        store.open_store(folder)
    with files.lock(folder / registry.LOCK), pytest.raises(PqcityError, match="Restart it"):
        upgrade(folder)
    upgrade(folder)
    assert views(folder) == before and not list(Audit(folder).findings())
    assert store.sqlite_path(folder).stat().st_ino == file
    definitions = "SELECT name, sql FROM sqlite_master ORDER BY name"
    with store.open_store(folder) as db, Draft(Path(":memory:")) as new:
        assert db.rows(definitions) == new.rows(definitions)


def test_it_checks_free_space_first_and_shows_its_progress(old, monkeypatch, caplog):
    before = store.sqlite_path(old).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(PqcityError, match="MB free"):
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
        upgrade(old)
    assert store.sqlite_path(old).read_bytes() == before
    caplog.set_level("INFO")
    upgrade(old)
    assert "100%, 3 of 3 readings" in caplog.text


def test_it_waits_for_a_server_of_the_first_release_to_stop(old):
    with files.lock(old / registry.LOCK), pytest.raises(PqcityError, match="Restart it"):
        upgrade(old)


def test_the_database_is_believed_only_once(old, tmp_path):
    shutil.copytree(old / "data", tmp_path / "earlier")
    upgrade(old)
    shutil.rmtree(old / "data")
    (tmp_path / "earlier").rename(old / "data")
    upgrade(old)
    with pytest.raises(PqcityError, match="from before this server was upgraded"):
        store.open_store(old)


def test_a_card_that_the_root_did_not_certify_is_not_taken_over(old):
    with closing(sqlite3.connect(store.sqlite_path(old))) as db, db:
        db.execute(
            "UPDATE identity SET certificate = (SELECT certificate FROM identity WHERE node = 1)"
        )
    with closing(Server(old.parent)) as server:
        assert list(server.authority.ledger.active) == ["pi"]


def test_an_earlier_backup_ages_from_its_own_dates_and_undoes_no_later_revocation(tmp_path):
    restore(tmp_path / "server", FROZEN / "city.backup")
    with closing(Server(tmp_path)) as server:
        server.revoke("channel")
        server.stop()
        assert restore(server.folder, FROZEN / "city.backup").active == 0
        server.restart()
        server.clocks.passed += 30 * 86_400
        server.configure("retention_days = 20")
        server.restart()
        assert server.count() == 24 and not list(Audit(server.folder).findings())
        node = server.enrol("new")
        node.capture(reading(1))
        node.drain()
        server.upkeep()
        assert server.count() == 1 and not list(Audit(server.folder).findings())
