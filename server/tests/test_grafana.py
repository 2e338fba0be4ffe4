"""The generated files, their provisioning, and every query on the demo's database."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pqcity_bench.store import panels
from pqcity_broker.supervisor import tied
from pqcity_server import config
from pqcity_server.publish.grafana import provision
from pqcity_server.publish.grafana.cryptography import STEPS
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import sqlite_path
from support.city import PQCITY, pqcity, wait_for
from support.grafana import DAY, HOUR, Grafana

# Like the plugin, it opens a connection for each query. Root gives up its rights first.
READER = """
import json, os, sqlite3, sys
if os.geteuid() == 0:
    os.setgroups([]); os.setgid(472); os.setuid(472)
assert not os.access(sys.argv[2], os.W_OK)
for line in sys.stdin:
    db = sqlite3.connect(sys.argv[1], uri=True)
    cursor = db.execute(json.loads(line))
    print(json.dumps([[column[0] for column in cursor.description], cursor.fetchall()]), flush=True)
    db.close()
"""


@contextmanager
def grafana_of(provisioning):
    (source,) = json.loads((provisioning / "datasources/pqcity.yaml").read_text())["datasources"]
    data = Path(source["jsonData"]["path"]).parent
    uri = "{pathPrefix}{path}?{pathOptions}".format(**source["jsonData"])
    if os.geteuid():
        for path in (data, *data.iterdir()):
            path.chmod(path.stat().st_mode & ~0o222)
    command = [sys.executable, "-c", READER, uri, data]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as reader:

        def execute(sql):
            print(json.dumps(sql), file=reader.stdin, flush=True)
            return json.loads(reader.stdout.readline())

        yield Grafana("sqlite", execute)
    for path in (data, *data.iterdir()):
        path.chmod(path.stat().st_mode | 0o200)


def check_demo(grafana):
    for seconds in (HOUR, DAY, 30 * DAY):
        view = grafana.view(seconds)
        measures = [row["__text"] for row in view["$measure"]]
        assert len(measures) == 6 and measures[0] == "Air pressure (hPa)"
        assert len(view["$node"]) == len(view["$series"]) == 3
        assert view["Series now"] == [{"Active": 18, "Silent": 0, "New": 0}]
        districts = {"Newark", "Queens"}
        assert {row["__text"] for row in view["$district"]} == districts
        assert {row["line"] for row in view["Measure by district"]} == districts
        assert len({row["line"] for row in view["Measure by series"]}) == 3
        for title in ("Measure by district", "Measure by series"):
            assert all(990 < row["value"] < 1040 for row in view[title])
        assert [round(row["longitude"]) for row in view["Measure now"]] == [-74] * 3
        temperatures = [row["Value"] for row in view["Latest readings"] if row["Unit"] == "°F"]
        assert [60 < value < 101 for value in temperatures] == [True] * 3

        assert view["Nodes now"][0]["Active"] == view["Versions"][0]["Nodes"] == 3
        assert all(row["Version"] and row["Disk free"] > 0 for row in view["Nodes"])
        assert [row["Sent"] > 2000 for row in view["Data used"]] == [True] * 3
        assert view["Data received"][0]["value"] > 0

        pairs = {row["Pair"] for row in view["Nodes"]}
        assert len(pairs) == 3 and len(view["Step times"]) == 3 * len(STEPS)
        assert all(0 < row["Median"] <= row["p95"] for row in view["Step times"])
        for title in ("The eight steps, median", "The eight steps, p95"):
            assert [all(row[step] > 0 for step in STEPS) for row in view[title]] == [True] * 3
        assert {row["Pair"] for row in view["Bytes"]} == pairs
        for title in ("Readings a second", "Bytes a second"):
            assert {row["line"] for row in view[title]} == pairs

        assert view["In this range"][0]["Suspicious refusals"] == 0
        assert {row["Kind"] for row in view["The server's keys"]} == {"root", "kem"}
        assert [0 < row["Signing key"] < 600 for row in view["The nodes' keys"]] == [True] * 3
        for title in ("Silent series", "Suspicious refusals", "Corrections", "Revoked nodes"):
            assert view[title] == []
    assert grafana.firing().keys() <= {"Beyond a limit"}  # the heat wave


@pytest.mark.system
def test_a_reader_who_cannot_write_sees_the_demo_running_and_stopped():
    with TemporaryDirectory(prefix="pqcity-grafana-") as folder:  # pytest's own are private
        root = Path(folder)
        root.chmod(0o755)

        def delivered():
            assert demo.poll() is None
            uri = f"file:{sqlite_path(root / 'server')}?mode=ro"
            with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
                query = """SELECT count(*) FROM series JOIN nodes USING (node)
                    WHERE last_time > 0 AND unit > '' AND version > '' AND district > ''
                    AND (SELECT count(*) FROM readings r WHERE r.node = nodes.node) > 8600"""
                return db.execute(query).fetchone() == (18,)

        command = tied([*PQCITY, "demo", "--dir", root])
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as demo:
            try:
                wait_for(delivered, 120)
                provision.write(root / "server", root / "provisioning")
                assert not provision.admit(root / "server", str(os.getegid() or 472))
                with grafana_of(root / "provisioning") as grafana:
                    check_demo(grafana)
            finally:
                demo.terminate()
        assert demo.returncode == 0
        with grafana_of(root / "provisioning") as grafana:
            check_demo(grafana)


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
@pytest.mark.parametrize("dialect", provision.PLUGINS)
def test_the_committed_json_is_current(dialect):
    from pqcity_server.publish.grafana import generate

    assert provision.generated(dialect) == generate.files(dialect), "run `make dashboards`"


@pytest.mark.parametrize("dialect", provision.PLUGINS)
def test_no_text_holds_double_brackets_which_grafana_takes_for_a_variable(dialect):
    assert re.findall(rb"\[\[\w+\]\]", b"".join(provision.generated(dialect).values())) == []


def test_targets_have_the_shape_that_the_sqlite_plugin_reads(server):
    db = server.db
    for query in panels.queries("sqlite", db.rows, 0, DAY):
        if query.board == panels.ALERTS:
            assert "$" not in query.sql and query.model["data"][0]["queryType"] == "table"
        elif query.model["type"] == "query":
            assert "$__" not in query.model["query"]  # a variable gets no range
        else:
            (target,), over_time = query.model["targets"], query.model["type"] == "timeseries"
            assert target["rawQueryText"] == target["queryText"]
            assert target["queryType"] == ("time series" if over_time else "table")
            assert target["timeColumns"] == (["time"] if over_time else [])
            assert query.model["datasource"] == {"type": "frser-sqlite-datasource", "uid": "pqcity"}
            db.change(f"CREATE TEMP VIEW answer AS {query.sql}")
            declared = dict(db.rows("SELECT name, type FROM pragma_table_info('answer')"))
            db.change("DROP VIEW answer")
            assert not over_time or declared["line"] != "TEXT"  # an error when there are no rows


@pytest.mark.parametrize("seconds", [HOUR, DAY, 30 * DAY])
def test_no_query_reads_a_large_table_whole(server, seconds):
    large = {"reading", "batch", "hourly", "traffic", "step_time", "step_day", "correction"}
    large |= {"refusal", "arrival", "hr", "later", "earlier"}
    for query in panels.queries("sqlite", server.db.rows, 1.8e9 - seconds, 1.8e9):
        for *_, step in server.db.rows(f"EXPLAIN QUERY PLAN {query.sql}"):
            how, table, *rest = [*step.split(), ""]
            assert not (table in large and (how == "SCAN" or "AUTOMATIC" in rest)), query.title
            assert table != "batch" or "PRIMARY" in rest, query.title


def test_provisioning_needs_no_sdk_and_leaves_other_files_alone(server, tmp_path):
    out, no_sdk = tmp_path / "cost $5", tmp_path / "no-sdk"
    (out / "datasources").mkdir(parents=True)
    (out / "datasources/theirs.yaml").write_text("theirs")
    no_sdk.mkdir()
    (no_sdk / "grafana_foundation_sdk.py").write_text("raise ImportError")
    done = pqcity(
        *("server", "grafana", "--dir", server.folder, "--out", out),
        env=os.environ | {"PYTHONPATH": str(no_sdk)},
        umask=0o077,
    )
    assert "Grafana's" in done.stderr  # which could not reach a folder of pytest's
    assert (out / "datasources/theirs.yaml").read_text() == "theirs"
    (source,) = json.loads((out / "datasources/pqcity.yaml").read_text())["datasources"]
    assert source["jsonData"] == {
        "path": str(sqlite_path(server.folder)),
        "pathPrefix": "file:",
        "pathOptions": "mode=ro&_pragma=busy_timeout(5000)",
    }
    (provider,) = json.loads((out / "dashboards/pqcity.yaml").read_text())["providers"]
    assert provider["options"]["path"] == f"{tmp_path}/cost $$5/dashboards/pqcity"
    boards = sorted((out / "dashboards/pqcity").iterdir())
    titles = [json.loads(path.read_text())["title"] for path in boards]
    assert titles == ["City", "Cryptography", "Fleet", "Security"]
    assert len(json.loads((out / "alerting/pqcity.json").read_text())["groups"][0]["rules"]) == 8
    assert all(path.stat().st_mode & 0o004 for path in out.rglob("*"))


def test_only_the_group_that_was_let_in_can_read_the_database_also_after_a_restore(
    server, tmp_path
):
    data, group = sqlite_path(server.folder).parent, os.getegid() or 472
    assert data.stat().st_mode & 0o777 == 0o700
    assert "no group 'no such'" in provision.admit(server.folder, "no such")
    assert not provision.admit(server.folder, str(group))
    backup(server.folder, tmp_path / "city.backup")
    server.stop()
    for folder in server.folder, tmp_path / "empty":
        restore(folder, tmp_path / "city.backup")
    assert (data.stat().st_gid, data.stat().st_mode & 0o777) == (group, 0o750)
    assert (tmp_path / "empty/data").stat().st_mode & 0o777 == 0o700


def test_a_path_that_the_plugin_blocks_is_refused(server, tmp_path):
    folder = server.folder.rename(tmp_path / "city.env")
    with pytest.raises(provision.PqcityError, match=r"cannot open a path with '\.env'"):
        provision.write(folder, tmp_path / "out")


@pytest.mark.parametrize(
    ("url", "address", "database", "mode"),
    [
        ("postgresql://me:s3cret@db.example:6432/a%20b", "db.example:6432", "a b", "disable"),
        ("postgres://me:s3cret@[::1]?sslmode=verify-full", "[::1]", "me", "verify-full"),
        ("postgresql:///city?host=db&port=1&password=s3cret", "db:1", "city", "disable"),
    ],
)
def test_grafana_never_gets_the_servers_account(tmp_path, url, address, database, mode):
    (tmp_path / config.FILE).write_text(config.text(config.ServerConfig(database=url)))
    with pytest.raises(provision.PqcityError, match="--password-file"):
        provision.write(tmp_path, tmp_path / "out")
    provision.write(tmp_path, tmp_path / "out", password_file=Path("/etc/grafana/secret"))
    text = (tmp_path / "out/datasources/pqcity.yaml").read_text()
    (source,) = json.loads(text)["datasources"]
    assert "s3cret" not in text and source["user"] == "pqcity_grafana"
    assert source["secureJsonData"] == {"password": "$__file{/etc/grafana/secret}"}
    options = source["jsonData"]
    assert (source["url"], options["database"], options["sslmode"]) == (address, database, mode)
    assert source["type"] in (tmp_path / "out/dashboards/pqcity/city.json").read_text()
