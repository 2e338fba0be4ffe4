import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from pqcity_broker import mosquitto
from support.city import need, pqcity, write_page

EIGHT = "encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns, server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns"  # noqa: E501


def rows(folder, sql):
    with closing(sqlite3.connect(folder / "server/data/telemetry.db")) as db:
        return db.execute(sql).fetchall()


def running_in(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if str(folder).encode() in (path / "cmdline").read_bytes():
                found.append(path)
        except OSError:
            continue
    return found


def test_three_nodes_replay_noaa_over_mosquitto_and_leave_nothing_running(tmp_path):
    need(mosquitto.find(), "Mosquitto")
    shown = pqcity("demo", "--dir", tmp_path, "--seconds", 3).stdout
    assert all(word in shown for word in ("NOAA", "replay", "Falcon-512", "decapsulate"))
    assert len(rows(tmp_path, "SELECT DISTINCT kem, signature FROM timings")) == 3
    assert rows(tmp_path, f"SELECT DISTINCT transport, min({EIGHT}) > 0 FROM timings") == [
        ("mqtt", 1)
    ]
    assert rows(tmp_path, "SELECT count(DISTINCT node) FROM readings WHERE value > 30") == [(3,)]
    assert rows(tmp_path, "SELECT DISTINCT unit, district FROM series ORDER BY 2") == [
        ("°F", "San Francisco"),
        ("°F", "Seattle"),
    ]
    assert running_in(tmp_path) == []
    secret = [
        *tmp_path.glob("*/keys/**/*.*"),
        *tmp_path.glob("server/broker/*"),
        *tmp_path.glob("*/*.toml"),
    ]
    assert {path.stat().st_mode & 0o777 for path in secret} == {0o600}
    password = json.loads((tmp_path / "seattle/keys/membership.json").read_text())["broker"][3]
    for path in [*tmp_path.glob("*.log"), *tmp_path.glob("server/data/*")]:
        assert password.encode() not in path.read_bytes()


def test_with_no_mosquitto_it_runs_over_http_and_can_run_again(tmp_path):
    page, env = (
        write_page(tmp_path / "page.json", range(30)),
        os.environ | {"PQCITY_MOSQUITTO": "absent"},
    )
    for _ in range(2):
        shown = pqcity("demo", "--dir", tmp_path, "--seconds", 2, "--source", page, env=env).stdout
    assert "over HTTP" in shown
    assert "apt install mosquitto" in shown
    assert rows(tmp_path, "SELECT count(*) FROM versions") == [(30,)]
    assert rows(tmp_path, "SELECT DISTINCT transport FROM timings") == [("http",)]
