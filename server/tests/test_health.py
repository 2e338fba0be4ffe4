"""One line of cause for each node in trouble, and the server's own troubles."""

import shutil
import time
from collections import namedtuple

import msgspec
import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.records import Status
from pqcity_server.publish import node_health, server_health
from pqcity_server.recovery.backup import backup
from pqcity_server.store import reports
from support.city import prepend
from support.simulator import reading

DAY = 86400
RETIRED = '[[node]]\nmatch = "pi"\nretired = true\n'


@pytest.fixture
def pi(server):
    node = server.enrol("pi")
    node.settle()
    return node


def beat(node, **figures):
    node.sender.beat(msgspec.json.encode(Status(**figures)))
    node.settle()


def health(server):
    server.upkeep()
    return node_health.survey(server.db, server.clocks.true_time(), "pi")[0]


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
    server.run_for(60)
    beat(pi, **figures)
    assert [each.since for each in health(server).troubles] == [first.since]
    beat(pi, backlog=20, backlog_age=3, clock=time.time() - 999, clock_synced=True)
    assert not health(server).troubles


def test_a_silent_node_is_in_trouble_until_it_is_retired(server, pi):
    pi.capture(reading(1))
    pi.drain()
    server.db.change("UPDATE node SET last_seen = last_seen - 3 * 3600")
    assert health(server).cause.startswith("Silent for 3 hours")
    server.db.change("UPDATE node SET refusal = 'HQC-128 is not allowed', refused_at = 1")
    assert "HQC-128 is not allowed" in health(server).cause
    append(server, RETIRED)
    assert (health(server).state, health(server).cause) == ("retired", None)
    assert server.count() == server.count("series WHERE retired = 1") == 1


def test_a_node_is_active_since_its_last_silence(server, pi):
    began = health(server).since
    for pause, expected in [(600, began), (9000, began + 9600)]:
        server.run_for(pause)
        beat(pi)
        server.run_for(20)
        assert server.db.value("SELECT active_since FROM node") == pytest.approx(expected, abs=60)


def test_a_clone_and_a_revoked_node_that_keeps_trying_show(server, pi):
    server.ingest.writer.refusals.count("pi", Reason.CLONED)
    assert "Two machines" in health(server).cause
    server.revoke("pi")
    assert not health(server).cause
    pi.capture(reading(1))
    pi.step()
    assert health(server).cause.startswith("Revoked, but still trying")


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
    def troubles(later=0):
        found = server_health.survey(server.db, server.folder, time.time() + later).troubles
        return {each.kind: each.cause for each in found}

    usage = namedtuple("Usage", "free total")(3e9, 9e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert not troubles()
    backup(server.folder, server.root / "good")
    with pytest.raises(PqcityError):
        backup(server.folder, server.root / "absent" / "bad")
    assert list(troubles()) == ["backup"] and "9 days old" in troubles(9.5 * DAY)["old-backup"]
    prepend(server.folder / "server.toml", "retension_days = 3")
    assert "retention_days" in troubles()["settings"]
    if server.db.dialect.name == "sqlite":
        server.db.change("UPDATE store_size SET bytes = bytes - 900000000")
        assert "full in 3 days" in troubles(DAY)["disk"]


def test_a_report_keeps_its_first_time_and_ends_when_withdrawn_or_due(server):
    now = time.time()
    for later, cause in enumerate(["It fails.", "It still fails."]):
        reports.report(server.db, "target", cause, now + later, subject="a")
    reports.report(server.db, "snapshot", "It went back.", now, lasts=600)
    assert server.troubles() == {"target a": "It still fails.", "snapshot": "It went back."}
    assert [each.since for each in reports.current(server.db, now)] == [now, now]
    reports.report(server.db, "target", None, now, subject="a")
    server.run_for(700)
    assert server.troubles() == {}
