import csv
import io
import json
import subprocess
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from pqcity.server.export import export as command
from pqcity_server.config.selection import Selection
from pqcity_server.publish import export
from pqcity_server.query import slices
from pqcity_server.store import open_store
from support.city import PQCITY, pqcity
from support.simulator import Server, reading
from support.web import HOSTILE, RESULTS, UNINTERPRETED, fill


@pytest.fixture(scope="module")
def store(tmp_path_factory, new_database):
    with closing(Server(tmp_path_factory.mktemp("store"), database=new_database())) as server:
        fill(server)
        yield server


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE", 17)


def run(store, *flags):
    done = CliRunner().invoke(command, ["--dir", store.folder, *flags], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def table(store, *flags):
    return list(csv.DictReader(io.StringIO(run(store, *flags))))


def test_csv_holds_every_reading_whole(store):
    rows = table(store)
    stored = store.db.rows("SELECT json FROM readings ORDER BY id")
    assert [(row["json"],) for row in rows] == stored
    assert list(rows[0].values())[:11] == [
        *("pi-01", "test", "air", "Market square", "Temperature", "°C", "Old town"),
        *("0", "2023-11-14T22:13:20Z", "-10.0", "-10"),
    ]


def test_cells_stay_text_and_negative_numbers_stay_numbers(store):
    rows = table(store, "--series", "odd")
    assert {row["name"] for row in rows} == {"'" + HOSTILE}
    assert [row["result"] for row in rows[: len(RESULTS)]] == [
        *RESULTS[:4],
        *("NaN", "'=cmd|' /C calc'!A0", "'-2+3", '{"a":[1.0,null]}', "true", ""),
    ]
    assert rows[2]["value"] == "-12.5"


@pytest.mark.parametrize("text", ["+1+1", "@SUM(A1)", "\t=1", "\n=1", "  =1", "-1e3*A1", "-"])
def test_each_start_of_a_formula_is_disarmed(server, text):
    node = server.enrol("pi")
    node.capture(reading(1, text, series=text))
    node.drain()
    (row,) = table(server)
    assert row["result"] == row["series"] == "'" + text


def test_json_lines_keep_tokens_and_survive_what_is_not_json(store, tmp_path):
    run(store, "--node", "pi-02", "--out", tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert len(lines) == len(RESULTS) + len(UNINTERPRETED)
    for line, result in zip(lines, RESULTS, strict=False):
        assert line.endswith(f'"result":{result}}}}}')
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert {row["name"] for row in rows} == {HOSTILE}
    texts = [row["text"].encode() for row in rows if row["observation"] is None]
    assert texts == [UNINTERPRETED[n] for n in (0, 1, 4, 6)]


def test_adjacent_ranges_share_no_reading(store):
    edge = "2023-11-15T01:13:20+01:00"
    early, late = table(store, "--until", edge), table(store, "--since", edge)
    assert len(early) + len(late) == 260
    assert early[-1]["time"] < late[0]["time"] == "2023-11-15T00:13:20Z"


@pytest.mark.parametrize(
    ("flags", "series"),
    [
        ("--node pi-01 --node pi-02", {"air", "noise", "odd"}),
        ("--series air --series odd", {"air", "odd"}),
        ("--series air --series odd --node pi-02 --since 2023-01-01", {"odd"}),
        ("--district OLD_TOWN --until 30d", {"air", "noise"}),
        ("--series ring_road", {"noise"}),
        ("--since 2w", set()),
    ],
)
def test_choices(store, flags, series):
    rows = table(store, *(flag.replace("_", " ") for flag in flags.split()))
    assert {row["series"] for row in rows} == series


def test_an_age_counts_back_from_now(server):
    node, now = server.enrol("pi"), time.time()
    node.capture(*(reading(days, days, now - days * 86400 + 60) for days in (1, 14, 30, 31)))
    node.drain()
    for age, days in {"30d": [30, 14, 1], "2 weeks": [14, 1], "24H": [1], "90min": []}.items():
        assert [int(row["result"]) for row in table(server, "--since", age)] == days


def test_a_failure_halfway_leaves_the_earlier_file(store, tmp_path, monkeypatch):
    (out := tmp_path / "kept.csv").write_text("kept")
    out.chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(out)
    rows = iter(range(200))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(export, "csv_row", lambda _: ["x" * 1000, 1 / (199 - next(rows))])
        run(store, "--out", link)
    assert (out.read_text(), sorted(tmp_path.iterdir())) == ("kept", [out, link])
    run(store, "--out", link)
    assert (out.read_text(), out.stat().st_mode & 0o777) == (run(store), 0o640)


def test_the_two_timing_logs(store):
    client, server = (run(store, "--format", f"{side}-log") for side in ("client", "server"))
    assert client.startswith(
        "KEM Algorithm,Signature Algorithm,Client Device,Encapsulation Time,Encryption Time,"
        "Client Hash Time,Sign Time,Data Size\n"
    )
    assert server.startswith(
        "KEM Algorithm,Signature Algorithm,Server Hash Time,Verify Time,Decapsulation Time,"
        "Decrypt Time,Device Name\n"
    )
    columns = {
        client: "device, encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns, payload_bytes",
        server: "server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns, device",
    }
    for text, names in columns.items():
        stored = store.db.rows(f"SELECT kem, signature, {names} FROM timings ORDER BY time")
        assert len(stored) >= 2
        assert list(csv.reader(text.splitlines()))[1:] == [list(map(str, row)) for row in stored]
    own = table(store, "--format", "client-log", "--node", "pi-02", "--since", "2020-01-01")
    assert {row["KEM Algorithm"] for row in own} == {"ML-KEM-768"}


def test_a_slow_reader_holds_no_snapshot(server):
    if server.db.dialect.name != "sqlite":
        pytest.skip("only SQLite has a WAL that a reader can hold")
    node, _ = fill(server)
    blocked = []

    class Slow(io.StringIO):
        def write(self, text):
            if self.tell() > 5000 and not blocked:
                node.capture(reading(9999))
                node.drain()
                blocked.append(server.db.value("PRAGMA wal_checkpoint(TRUNCATE)"))
            return super().write(text)

    with open_store(server.folder, read_only=True) as db:
        export.write(db, Slow(), "csv", Selection())
    assert blocked == [0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--node", "pi-3"], "no node 'pi-3'"),
        (["--since", "01/02/2026"], "is not a time like"),
        (["--since", "2026-02-01", "--until", "2026-01-01"], "must start before"),
    ],
)
def test_a_mistake_gets_one_line_and_spoils_no_file(store, tmp_path, flags, message):
    (out := tmp_path / "kept.csv").write_text("kept")
    done = pqcity("server", "export", "--dir", store.folder, "--out", out, *flags, check=False)
    assert done.returncode and message in done.stderr and done.stderr.count("\n") == 1
    assert out.read_text() == "kept"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--node pi-01 --node pi-3", "no node 'pi-3'"),
        ("--format client-log --node pi-3", "no node 'pi-3'"),
        ("--district Harbour --daily", "are: 'Old town'"),
        ("--series rain", "no series 'rain'"),
        ("--since 3m", "90min"),
        ("--hourly --daily", "not both"),
        ("--format jsonl --wide", "fixed columns"),
        ("--format xlsx", "needs a file"),
        ("--format server-log --district x", "--node alone"),
        ("--out {}/server.toml", "own files"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(store, flags, message):
    done = CliRunner().invoke(command, ["--dir", store.folder, *flags.format(store.folder).split()])
    assert done.exit_code and not done.stdout
    assert message in f"{done.stderr} {done.exception}"


def test_a_closed_pipe_ends_it_quietly(store):
    command = [*PQCITY, "server", "export", "--dir", store.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
