"""Marks and calibrations: the command, the ledger, the audit, proofs, alarms and forwarding."""

import json
import subprocess
from base64 import b64encode
from contextlib import closing

import pytest
from click.testing import CliRunner

from pqcity.verify import verify
from pqcity_server.control import ledger
from pqcity_server.evidence import overlays as audited
from pqcity_server.evidence.audit import Audit
from pqcity_server.publish.forward import forwarder
from pqcity_server.query import troubles
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import sqlite_path, tables
from support.overlays import attempt, mark, say, set_sections, stretch, unmark, write_sections
from support.release import released
from support.simulator import reading
from support.targets import Hook, forward, pump
from support.web import HOSTILE, described, web_app

START = 1_700_002_800
NAME = "Frau Özdemir"


@pytest.fixture(autouse=True)
def impatient_audit(monkeypatch):
    monkeypatch.setattr(audited, "FOLLOW_SECONDS", 0)


def send(node, *ids, series="1", source="test"):
    node.capture(*(reading(id, id, START + id, series) for id in ids), source=source)
    node.drain()


@pytest.fixture
def node(server):
    send(node := server.enrol("pi"), *range(1, 7))
    return node


def invalid(server):
    query = "SELECT raw_value, mark_reason FROM readings WHERE value IS NULL"
    return dict(server.db.rows(query))


def listed(server, *flags):
    found = json.loads(say(server, "marks", "--json", *flags))
    return [(m["since"] - START, m["until"] and m["until"] - START, m["reason"]) for m in found]


def findings(server):
    return [(each.what, each.detail) for each in Audit(server.folder).findings()]


def test_marks_overlap_and_come_off_in_parts(server, node):
    assert "wasp" in mark(server, "pi", START + 2, START + 6, "wasp")
    mark(server, "pi", START + 5, None, "moved")
    assert invalid(server) == {2: "wasp", 3: "wasp", 4: "wasp", 5: "moved", 6: "moved"}
    unmark(server, "pi", START + 3, START + 4)
    unmark(server, "pi", START + 6)
    assert invalid(server) == {2: "wasp", 4: "wasp", 5: "moved"}
    assert listed(server) == [(2, 3, "wasp"), (4, 6, "wasp"), (5, 6, "moved")]
    assert listed(server, *stretch(None, START + 4)) == [(2, 3, "wasp")]
    mark(server, "pi", START + 3, START + 4, "again")
    assert invalid(server)[3] == "again" and findings(server) == []
    unmark(server, "pi")
    assert invalid(server) == {} and say(server, "marks") == "None.\n"


def test_a_mark_covers_late_readings_and_those_of_the_series_to_come_that_it_names(server, node):
    mark(server, "pi", START + 10, START + 20, "node")
    mark(server, "pi", START + 20, START + 30, "source", "--source", "test")
    mark(server, "pi", START + 30, START + 40, "series", "--series", "1")
    send(node, 10, 20, 30)
    send(node, 11, 21, 31, series="2")
    send(node, 12, 22, 32, source="other")
    send(server.enrol("other"), 13)
    assert sorted(invalid(server)) == [10, 11, 12, 20, 21, 30]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--since 1d --invalid --reason x", "Say whose"),
        ("--node pi --invalid --reason x", "--since"),
        ("--node pi --since 1d --invalid", "--reason"),
        ("--node pi --since 1d --reason x", "--invalid"),
        ("--node po --since 1d --invalid --reason x", "no node 'po'"),
        ("--node pi --since 1d --invalid --reason \x1b[2J", "one line"),
        (f"--node pi --since 1d --invalid --reason {'x' * 501}", "500"),
        ("--node pi --undo", "No mark"),
    ],
    ids=range(8),
)
def test_a_mistake_marks_nothing(server, node, words, complaint):
    done = attempt(server, "mark", *words.split())
    assert done.exit_code and complaint in f"{done.stderr} {done.exception}"
    assert not ledger.Ledger(server.folder).marks


def test_a_reason_stays_text(server, node):
    mark(server, "pi", START, None, HOSTILE)
    assert "<script>document" not in web_app(server).test_client().get("/series/1").text
    assert ",\"'=1+1" in say(server, "export") and listed(server) == [(0, None, HOSTILE)]


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE mark SET reason = 'all is well'",
        "DELETE FROM mark",
        "UPDATE overlay SET mark = NULL",
        "UPDATE overlay SET gain = 0.5",
        "UPDATE series_info SET overlaid = 0",
    ],
)
def test_the_audit_finds_an_edit_and_a_restart_mends_it(server, node, edit):
    set_sections(server, "calibration = [{gain = 2}]")
    mark(server, "pi", START + 2, START + 4)
    before = server.values(), invalid(server)
    write_sections(server, "calibration = [{gain = 3}]")  # which the server has yet to take up
    assert findings(server) == []
    write_sections(server, "calibration = [{gain = 2}]")
    server.db.change(edit)
    assert {what for what, _ in findings(server)} == {"edited"}
    server.restart()
    assert findings(server) == [] and (server.values(), invalid(server)) == before


def test_the_audit_finds_a_mark_that_the_root_did_not_sign(server, node):
    mark(server, "pi", START + 2, START + 4)
    path = server.folder / ledger.FILE
    path.write_text(path.read_text().replace(f'"until":{START + 4}', f'"until":{START + 9}'))
    server.restart()
    assert findings(server) == [("forged", "a mark lacks the root's signature")]


@pytest.mark.parametrize("lost", [False, True], ids=["", "with the ledger lost"])
def test_marks_survive_a_restore(server, node, lost):
    mark(server, "pi", START + 1, START + 3, "before")
    backup(server.folder, server.root / "backup")
    mark(server, "pi", START + 5, None, "after")
    unmark(server, "pi", START + 2, START + 3)
    server.stop()
    if lost:
        (server.folder / ledger.FILE).unlink()
    restore(server.folder, server.root / "backup", system=server.clocks.system)
    assert listed(server) == [(1, 2, "before"), (5, None, "after")]
    server.restart()
    assert invalid(server) == {1: "before", 5: "after", 6: "after"} and findings(server) == []


def test_a_thiefs_marks_do_not(server, node, caplog):
    backup(server.folder, server.root / "backup")
    mark(server, "pi", START, None)
    server.stop()
    restore(server.folder, server.root / "backup", after_theft=True, system=server.clocks.system)
    assert listed(server) == [] and "If this mark was yours" in caplog.text


def traces(server, note):
    """Where the name is, as text or within the mark's note."""
    places = {"ledger": (server.folder / ledger.FILE).read_bytes()}
    with server.db.snapshot():
        places["tables"] = repr(list(tables.read(server.db))).encode()
    for path in sqlite_path(server.folder).parent.glob("telemetry.db*"):
        places["tables"] += path.read_bytes()
    return {key for key, data in places.items() if NAME.encode() in data or b64encode(note) in data}


@pytest.mark.parametrize("times", [{}, {"since": START + 1, "until": START + 5}], ids=str)
def test_an_erasure_leaves_no_name_in_a_mark(server, node, times):
    send(node, 3, series="2")
    mark(server, "pi", START + 2, START + 4, f"{NAME} was away")
    mark(server, "pi", START + 3, START + 4, "rain", "--series", "2")
    note = next(iter(ledger.Ledger(server.folder).marks.values())).note
    backup(server.folder, server.root / "backup")
    assert traces(server, note) == {"ledger", "tables"}
    server.erase("pi", series="1", **times)
    for _ in ("erased", "restored"):
        assert traces(server, note) == set() and findings(server) == []
        assert listed(server) == [(2, 4, ""), (3, 4, "rain")]
        server.stop()
        restore(server.folder, server.root / "backup", system=server.clocks.system)
        server.restart()


def test_a_mark_holds_no_name_of_a_series(server, node):
    node.capture(described("1", name=NAME))
    node.drain()
    mark(server, "pi", START, None, "broken", "--series", NAME)
    assert "zdemir" not in (server.folder / ledger.FILE).read_text() and invalid(server)


def proof_of(server, since, until):
    set_sections(server, "calibration = [{gain = 2, offset = -0.5}]\nvalid = [0, 6]")
    mark(server, "pi", START + 2, START + 3, "wasp")
    mark(server, "pi", START + 6, None, "elsewhere")
    say(server, "prove", "--node", "pi", *stretch(since, until), "--out", out := server.root / "p")
    return [str(out), "--root", server.authority.roots.fingerprints[-1].hex()]


def test_a_proof_shows_the_signed_reading_and_what_lies_over_it(server, node, caplog):
    shown = CliRunner().invoke(verify, proof_of(server, START, START + 5)).stdout
    keys = "value", "published_value", "value_flag", "mark_reason"
    readings = json.loads(shown)["readings"]
    assert [tuple(map(each.get, keys)) for each in readings] == [
        (1, 1.5, "calibrated", None),
        (2, None, "marked", "wasp"),
        (3, 5.5, "calibrated", None),
        (4, None, "out_of_range", None),
    ]
    assert {(r["gain"], r["offset"], r["valid_high"]) for r in readings} == {(2, -0.5, 6)}
    assert "invalidated 4 of the readings" in caplog.text


@pytest.mark.system
def test_the_last_release_verifies_such_a_proof(server, node):
    command = [*released(), "verify", *proof_of(server, START, START + 3)]
    shown = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [each["value"] for each in shown["readings"]] == [1, 2]


def test_alarms_go_by_the_value(server):
    node, now = server.enrol("pi"), int(server.clocks.true_time())
    set_sections(server, "high = 100")

    def beyond(*values):
        node.capture(*(reading(at, value, now + at) for at, value in values))
        node.drain()
        return [each.value for each in server.watch() if each.kind == "limit"]

    assert beyond((1, 30), (2, 60)) == []
    set_sections(server, "high = 100\ncalibration = [{gain = 2}]\nvalid = [0, 500]")
    assert beyond() == [120]
    assert beyond((3, 70), (4, 9999)) == [140]
    mark(server, "pi", now + 2, now + 10)
    assert beyond() == beyond((5, 80)) == []
    assert troubles.past(server.db, 1)[0].outcome.endswith("past its limit is invalid.")
    unmark(server, "pi")
    assert beyond() == [160]
    set_sections(server, "high = 100")
    assert beyond() == []


def test_a_target_gets_again_what_has_changed_and_no_more(server, node, monkeypatch):
    monkeypatch.setattr(forwarder, "PAGE_ROWS", 2)
    monkeypatch.setattr(forwarder, "DOUBT_ROWS", 2)
    with closing(Hook()) as hook:
        server.configure(forward(type="webhook", url=hook.url, history=True))

        def news(seen=[]):  # noqa: B006
            assert not pump(server).error
            lines, seen[:] = hook.lines()[len(seen) :], hook.lines()
            return [(each["raw_value"], each["value"], each["mark_reason"]) for each in lines]

        assert len(news()) == 6
        mark(server, "pi", START + 2, START + 5, "wasp")
        hook.answer = lambda _: 503
        assert pump(server, tries=1).error
        hook.answer = lambda _: 204
        assert news() == [(2, None, "wasp"), (3, None, "wasp"), (4, None, "wasp")]
        unmark(server, "pi", START + 4)
        assert news() == [(4, 4, None)]
        set_sections(server, f"calibration = [{{since = {stretch(START + 6, None)[1]}, gain = 2}}]")
        send(node, 7)
        assert sorted(news()) == [(6, 12, None), (7, 14, None)]
        assert news() == [] and server.count("resend") == 0
        assert len({each["id"] for each in hook.lines()}) == len(hook.lines())
