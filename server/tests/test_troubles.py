"""What the watcher stores of the nodes and the server: each trouble's cause, start and end."""

import shutil
import time
from collections import namedtuple
from pathlib import Path

import msgspec
import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.records import Status
from pqcity_server.query import nodes, troubles, watch
from pqcity_server.query.server import HUNG_BROKER
from pqcity_server.query.watch import server as rules
from pqcity_server.recovery.backup import backup
from pqcity_server.store import cursors, reports
from pqcity_server.store.sqlite import Draft
from support.city import prepend
from support.simulator import reading
from support.targets import forward

HOUR, DAY = 3600, 86400
RETIRED = '[[node]]\nmatch = "pi"\nretired = true\n'


@pytest.fixture
def pi(server):
    node = server.enrol("pi")
    node.settle()
    return node


def beat(node, **figures):
    node.sender.beat(msgspec.json.encode(Status(**figures)))
    node.settle()


def health(server, name="pi"):
    server.upkeep()
    return nodes.load(server.db, server.watch(), name)[0]


def kinds(found):
    return [(each.node, each.kind) for each in found]


def append(server, toml):
    with (server.folder / "server.toml").open("a") as file:
        file.write(toml)


@pytest.mark.parametrize(
    ("figures", "kind", "said"),
    [
        ({"source_errors": {"node.toml": "unknown key 'ulr'"}}, "node.toml", "mistake: unknown"),
        (
            {"source_errors": {"a": "no Datastream\n7\x1b", "b": ""}},
            "source",
            "er): no Datastream 7",
        ),
        ({"source_errors": {"allow": "The fleet's default, X"}}, "settings", "The fleet's default"),
        ({"lost": 3}, "lost", "lost 3 readings"),
        ({"quarantined": 1}, "quarantined", "1 reading in quarantine"),
        ({"backlog": 900}, "backlog", "900 readings"),
        ({"backlog": 2, "backlog_age": 7200}, "backlog", "2 hours old"),
        ({"clock": 5, "clock_synced": False}, "clock", "behind"),
        ({"disk_free": 5_000_000}, "disk", "5.0 MB"),
    ],
)
def test_a_heartbeats_trouble_has_a_cause_and_a_start_and_ends(server, pi, figures, kind, said):
    beat(pi, **figures)
    (first,) = health(server).troubles
    assert first.kind == kind and said in health(server).cause
    server.listen_for(60)
    beat(pi, **figures)
    assert [(t.id, t.since) for t in health(server).troubles] == [(first.id, first.since)]
    beat(pi, backlog=20, backlog_age=3, clock=time.time() - 999, clock_synced=True)
    assert not health(server).troubles
    ((since, ended, outcome),) = server.db.rows("SELECT since, ended, outcome FROM troubles")
    assert (since, ended) == (first.since, pytest.approx(since + 60, abs=30)) and outcome


def test_a_silent_node_is_in_trouble_until_it_is_retired(server, pi):
    pi.capture(reading(1))
    pi.drain()
    assert not server.listen_for(2200)
    (silence,) = server.listen_for(100)
    assert (silence.kind, silence.since) == ("silent", health(server).last_seen)
    server.db.change("UPDATE node SET refusal = 'HQC-128 is not allowed', refused_at = 1")
    assert "HQC-128 is not allowed" in health(server).cause
    append(server, RETIRED)
    assert (health(server).state, health(server).cause) == ("retired", None)
    assert [each.outcome for each in troubles.past(server.db, 9)] == [None, None]  # not mended


def test_a_node_is_active_since_its_last_silence(server, pi):
    began = health(server).since
    for pause, expected in [(600, began), (9000, began + 9640)]:
        server.listen_for(pause)
        server.listen_for(20)
        beat(pi)
        server.listen_for(20)
        assert health(server).since == pytest.approx(expected, abs=60)


def test_since_is_the_first_attempt_of_a_revoked_node_and_the_first_loss(server, pi):
    other = server.enrol("other")
    server.ingest.writer.refusals.count("pi", Reason.CLONED)
    assert "Two machines" in health(server).cause
    server.revoke("pi")
    assert not health(server).cause
    pi.capture(reading(1))
    began = server.clocks.true_time()
    for lost in range(1, 6):
        pi.step(flush=True)
        pi.restart()
        beat(other, lost=lost)
        server.upkeep()
        found = server.listen_for(1500)
    assert kinds(found) == [("other", "lost"), ("pi", "revoked")]
    assert [each.since for each in found] == [pytest.approx(began, abs=60)] * 2
    assert "5 readings" in found[0].cause and found[1].cause.startswith("Revoked, but still")


@pytest.mark.parametrize("clock_error", [0, -DAY])
def test_a_replaced_card_is_enrolled_until_it_has_run(server, pi, clock_error):
    beat(pi, disk_free=1)
    assert health(server).state == "active"
    server.clocks.error = clock_error
    card = server.enrol("pi", server.root / "card", replace=True)
    server.clocks.error = 0
    assert (health(server).state, health(server).since) == ("enrolled", health(server).enrolled)
    assert "disk" not in [each.kind for each in server.watch()]  # that was the old card's
    assert [each.cause for each in server.listen_for(2 * HOUR)] == [
        "Enrolled, but it has never run."
    ]
    beat(card)
    assert (health(server).state, health(server).troubles) == ("active", [])


def test_a_replaced_card_is_a_trouble_only_if_it_goes_on_trying(server, pi):
    frames = [pi.seal(reading(n), sequence=n)[0] for n in (1, 2)]
    beat(server.enrol("pi", server.root / "card", replace=True))
    server.handle(frames[:1])
    assert kinds(server.listen_for(0)) == []
    server.run_for(120)
    server.handle(frames[1:])
    server.upkeep()
    assert kinds(server.listen_for(0)) == [("pi", "revoked")]


@pytest.mark.parametrize(
    ("fault", "kind"), [(HUNG_BROKER, "broker"), ("it does not answer", "ingest")]
)
def test_while_the_server_cannot_hear_it_is_blamed_and_no_node_is(server, pi, fault, kind):
    server.enrol("dead").settle()
    server.listen_for(2000)
    beat(pi)
    assert kinds(server.listen_for(400)) == [("dead", "silent")]
    server.fault, began = fault, server.clocks.true_time()
    for _ in range(3):
        server.run_for(6)
        server.watch()
    server.run_for(5 * HOUR)
    assert kinds(found := server.watch()) == [(None, kind), ("dead", "silent")]
    assert found[0].since == pytest.approx(began, abs=10)
    server.fault = ""
    assert kinds(server.watch()) == kinds(server.listen_for(2000)) == [("dead", "silent")]
    assert health(server).state == "active" and server.count("troubles WHERE node = 'pi'") == 0
    assert kinds(server.listen_for(1000)) == [("pi", "silent"), ("dead", "silent")]


def test_a_stopped_server_is_blamed_then_and_afterwards(server, pi):
    beat(pi, quarantined=1)
    server.watch()
    server.watcher.note_stop()
    for table, columns in ("watcher", ("heard", "looked")), ("node", ("last_seen",)):
        server.db.change(f"UPDATE {table} SET " + ", ".join(f"{c} = {c} - 9000" for c in columns))
    prepend(server.folder / "server.toml", "retension_days = 3")
    found = watch.current(server.db, server.folder, time.time())
    assert kinds(found) == [(None, "stopped"), (None, "settings"), ("pi", "quarantined")]
    assert server.db.rows("SELECT state FROM nodes") == [("active",)]
    server.restart()
    assert kinds(server.watch()) == kinds(found)[1:]
    (outage,) = troubles.past(server.db, 9)
    assert (outage.kind, outage.ended - outage.since) == ("stopped", pytest.approx(9000, abs=60))


@pytest.mark.parametrize("jump", [10**8, -HOUR, -(10**8)])
def test_a_jump_of_the_servers_clock_neither_makes_nor_ends_a_silence(server, pi, jump):
    server.enrol("dead").settle()
    server.listen_for(2000)
    beat(pi)
    server.listen_for(400)
    for server.clocks.error in jump, 0:
        server.watcher.look_at_fleet()
        assert [each.node for each in server.watch() if each.node] == ["dead"]
    assert server.count("troubles WHERE kind = 'silent'") == 1
    assert {each.node for each in server.listen_for(HOUR)} == {"pi", "dead"}


def test_when_most_synchronised_nodes_disagree_the_servers_clock_is_blamed(server):
    for name in "abc":
        beat(server.enrol(name), clock=time.time() + 1000, clock_synced=True)
    assert kinds(server.watch()) == [(None, "clock")]


def test_a_setting_that_waits_for_a_restart_is_a_trouble_until_then(server):
    server.configure('coap_port = 5683\nzone = "Asia/Tokyo"')
    assert server.troubles() == {
        "restart": "A change of `coap_port` in server.toml waits for a restart of the server."
    }
    server.restart()
    assert server.troubles() == {}


def test_the_history_goes_with_the_readings_of_its_time(server, pi):
    server.configure("retention_days = 2")
    for day in range(6):
        beat(pi, disk_free=day, quarantined=1)
        server.watch()
        beat(pi, quarantined=1)
        server.watch()
        server.run_for(DAY - HOUR)
    held = troubles.past(server.db, 99)
    assert len(held) in (2, 3) and held[0].since > time.time() + 4 * DAY
    assert health(server).troubles[0].since < time.time() + 1  # what holds stays, however old


def test_the_backlogs_history_is_bounded_and_outlives_retention(server, pi):
    server.configure("retention_days = 1")
    for day in range(10):
        beat(pi, backlog=day + 50)
        beat(pi, backlog=day)
        server.clocks.passed += DAY
        server.authority.clock.stamp()
    server.upkeep()
    held = server.db.rows("SELECT backlog, peak FROM backlog_history ORDER BY time")
    assert held[-1][0] == 9 and len(held) <= 8 and max(peak for _, peak in held) == 59


def test_the_servers_troubles(server, monkeypatch):
    def causes(later=0):
        found = rules.find(server.db, server.folder, time.time() + later, running=True)
        return {each.kind: each.cause for each in found}

    usage = namedtuple("Usage", "free total")(3e9, 9e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert not causes()
    backup(server.folder, server.root / "good")
    with pytest.raises(PqcityError):
        backup(server.folder, server.root / "absent" / "bad")
    assert list(causes()) == ["backup"] and "over 8 days old" in causes(9.5 * DAY)["old-backup"]
    prepend(server.folder / "server.toml", "retension_days = 3")
    assert "retention_days" in causes()["settings"]
    if server.db.dialect.name == "sqlite":
        server.db.change("UPDATE store_size SET bytes = bytes - 900000000")
        assert "full in 3 days" in causes(DAY)["disk"]


def test_a_reading_that_a_target_refuses_is_a_trouble_for_an_hour(server):
    server.configure(forward(type="webhook", url="http://127.0.0.1:9/", name="archive"))
    cursors.advance(server.db, "archive", 0, 2**40, 0, ["reading '1' of River"])
    cause = server.troubles()["forward-loss archive"]
    assert "refused 1," in cause and "River" not in cause
    assert not server.listen_for(HOUR + 60)


def test_a_report_keeps_its_first_time_and_ends_when_withdrawn_or_due(server):
    now = time.time()
    for later, cause in enumerate(["It fails.", "It still fails."]):
        reports.report(server.db, "target", cause, now + later, subject="a")
    reports.report(server.db, "snapshot", "It went back.", now, lasts=600)
    assert server.troubles() == {"target a": "It still fails.", "snapshot": "It went back."}
    assert [each.since for each in server.watch()] == [now, now]
    reports.report(server.db, "target", None, now, subject="a")
    server.run_for(700)
    assert server.troubles() == {}


def test_a_round_of_the_watcher_takes_few_statements_however_many_nodes(server, monkeypatch):
    rows = [(f"n{n}", b"", 0, time.time() - 2 * HOUR) for n in range(10_000)]
    server.db.insert("node (name, identity, enrolled, last_seen)", rows)
    statements, run = [], type(server.db).run
    monkeypatch.setattr(type(server.db), "run", lambda *given: statements.append(1) or run(*given))
    assert len(server.watch()) == 10_000 and len(statements) < 150
    turn = server.db.value("SELECT turn FROM watcher")
    assert len(server.watch()) == 10_000 and server.db.value("SELECT turn FROM watcher") == turn


def test_an_upgrade_keeps_each_start_and_blames_no_node_for_the_stop():
    now = time.time()
    with Draft(Path(":memory:"), 2) as db:
        rows = [(1, "pi", b"", 0, now - DAY), (2, "dead", b"", 0, now - 2 * DAY)]
        db.insert("node (id, name, identity, enrolled, last_seen)", rows)
        db.change(
            "INSERT INTO heartbeat (node, epoch, sequence, time, version, backlog, quarantined,"
            " lost, bytes_sent, backlog_growth, disk_free, disk_since)"
            " VALUES (1, 1, 1, ?, '', 0, 0, 0, 0, 0, 5, 1234)",
            now - DAY,
        )
        db.migrate()
        assert db.rows("SELECT node, state FROM nodes") == [("pi", "active"), ("dead", "silent")]
        held = [(t.node, t.kind, t.since) for t in troubles.stored(db)]
        assert held == [(None, "stopped", now - DAY), ("pi", "disk", 1234)]
