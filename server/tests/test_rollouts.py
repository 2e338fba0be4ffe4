"""A roll-out as the server runs it. These nodes only say how they fare, and fetch nothing."""

import json
import zipfile

import pytest
from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity_core.protocol.compact import Form
from pqcity_core.protocol.frames import Reason, encode
from pqcity_core.protocol.pieces import MAX_PIECE_BYTES, Fetch, open_piece
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.update_report import Stage, UpdateReport
from pqcity_server.control.updates import plan, serving
from pqcity_server.control.updates.shelf import path_of
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from support.web import parts, web_app

pytestmark = pytest.mark.system  # for their time
OLD, NEW = "2.0.0", "2.1.0"
CONTENT, FILE = bytes(range(256)) * 1000, bytes(32)
DAY = 86400


class Fleet:
    def __init__(self, server, size, version=NEW):
        self.server, self.nodes = server, {}
        for number in range(size):
            self.add(f"pi-{number:02}")
        self.shelve(NEW)
        server.configure(f'node = [{{match = "*", version = "{version}"}}]')
        self.wait()

    def add(self, name, architecture="arm64", stage=Stage.IDLE):
        node = self.nodes[name] = self.server.enrol(name, mode=None)
        node.session.updates.report = architecture and UpdateReport(architecture, OLD, stage)
        node.sender.beat(b'{"version":"2.0.0"}')
        node.settle()
        return node

    def shelve(self, version, architecture="arm64", content=CONTENT):
        path = path_of(self.server.folder, version, architecture)
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(FILE.hex(), content)

    def wait(self, seconds=30):
        """Then each node that is in touch shows life, and syncs if it is asked to."""
        self.server.run_for(seconds)
        for node in self.nodes.values():
            node.now += seconds + 60
            node.sender.show_life()
            node.settle()
        self.server.run_for(30)

    def say(self, name, stage, version=OLD, reason=""):
        """Returns the offer that answers it."""
        updates = (node := self.nodes[name]).session.updates
        offer = stage and (updates.offer or updates.report.offer)
        updates.report = UpdateReport("arm64", version, stage, offer or None, reason)
        node.settle()
        self.server.run_for(30)
        return updates.offer

    def update(self, *names):
        for name in names:
            assert self.say(name, Stage.READY)
            self.say(name, Stage.IDLE, NEW)

    def offered(self):
        return [name for name, node in self.nodes.items() if node.session.updates.offer]

    def states(self):
        return dict(self.server.db.rows("SELECT node, update_state FROM nodes"))

    def reason(self, name):
        return self.server.db.value("SELECT update_reason FROM nodes WHERE node = ?", name)

    def silence(self, name):
        self.server.db.change("UPDATE node SET last_seen = last_seen - ? WHERE name = ?", DAY, name)
        self.server.db.change("DELETE FROM grace")
        return self.nodes.pop(name)

    def command(self, *words):
        return CliRunner().invoke(commands, [*words, "--dir", self.server.folder])

    def fetch(self, name, release, offset=0, length=1000):
        channel = self.nodes[name].session.channel
        return channel.seal(bytes([Form.FETCH]) + encode(Fetch(release, [FILE], offset, length)))[0]

    def piece(self, name, *what):
        answer = self.server.exchange(self.fetch(name, *what))
        return open_piece(answer, self.nodes[name].session.channel.keys)


def test_waves_double_while_the_updated_nodes_stay_healthy(server):
    fleet, waves = Fleet(server, 8), []
    while wave := fleet.offered():
        waves.append(len(wave))
        fleet.update(*wave)
        fleet.wait()
        assert not fleet.offered()
        fleet.wait(plan.SOAK_SECONDS)
        fleet.wait()
    assert waves == [1, 2, 4, 1]
    assert set(fleet.states().values()) == {"updated"}
    assert not server.troubles()


def test_each_step_shows(server):
    fleet = Fleet(server, 2)
    assert fleet.reason("pi-01") == "Others go first."
    for stage, version, state in [
        (Stage.FETCHING, OLD, "fetching"),
        (Stage.READY, OLD, "switching"),
        (Stage.PROBATION, NEW, "on probation"),
        (Stage.IDLE, NEW, "updated"),
    ]:
        fleet.say("pi-00", stage, version)
        assert fleet.states() == {"pi-00": state, "pi-01": "waiting"}
        assert f"{NEW} {state}" in fleet.command("nodes").stdout
    assert json.loads(fleet.command("update", "list", "--json").stdout) == [
        {
            "version": NEW,
            "bytes": {"arm64": path_of(server.folder, NEW, "arm64").stat().st_size},
            "nodes": {"waiting": 1, "updated": 1},
            "stopped_by": None,
        }
    ]
    assert server.db.rows("SELECT DISTINCT settings FROM nodes") == [(None,)]


def test_a_return_stops_it_at_once_and_across_a_restart(server, monkeypatch):
    monkeypatch.setattr(plan, "FIRST_SHARE", 0.5)
    fleet = Fleet(server, 3)
    assert fleet.offered() == ["pi-00", "pi-01"]
    monkeypatch.setattr(server, "run_for", lambda _: None)
    assert not fleet.say("pi-00", Stage.RETURNED)
    assert not fleet.say("pi-01", Stage.READY)
    monkeypatch.delattr(server, "run_for")
    fleet.say("pi-01", Stage.IDLE)
    fleet.say("pi-00", Stage.RETURNED, reason="It crashed. OSError: no\x1b")
    server.restart()
    fleet.wait(DAY)
    assert not fleet.offered()
    assert fleet.states() == {"pi-00": "returned", "pi-01": "waiting", "pi-02": "waiting"}
    cause = server.troubles()[f"rollout {NEW}"]
    assert "pi-00 returned to its earlier version. It crashed. OSError: no. Run" in cause
    assert [each.cause for each in server.watch() if each.kind == "update"] == [
        f"It returned from {NEW}: It crashed. OSError: no"
    ]

    assert "goes on" in fleet.command("update", "resume", NEW).stdout
    fleet.nodes["pi-00"].session.prompt()  # it repeats its report, which stops nothing
    fleet.wait()
    assert fleet.offered() == ["pi-02"]
    assert f"rollout {NEW}" not in server.troubles()


def test_a_retry_is_a_new_attempt_and_goes_first(server):
    fleet = Fleet(server, 2)
    first = fleet.nodes["pi-00"].session.updates.offer
    fleet.say("pi-00", Stage.RETURNED)
    assert "tries 1 node again" in fleet.command("update", "resume", NEW, "--retry").stdout
    fleet.wait()
    assert fleet.offered() == ["pi-00"]
    assert fleet.nodes["pi-00"].session.updates.offer.attempt == first.attempt + 1
    fleet.say("pi-00", Stage.RETURNED)
    assert f"rollout {NEW}" in server.troubles()


def test_a_stop_outlasts_a_restore_and_the_node_that_caused_it(server):
    fleet = Fleet(server, 2)
    backup(server.folder, server.root / "backup")
    fleet.say("pi-00", Stage.RETURNED)
    server.stop()
    restore(server.folder, server.root / "backup")
    server.restart()
    for _ in range(3):
        fleet.nodes["pi-00"].session.prompt()
        fleet.wait()
    server.revoke("pi-00")
    del fleet.nodes["pi-00"]
    fleet.wait()
    assert not fleet.offered()
    assert fleet.reason("pi-01") == "The roll-out has stopped."


def test_nodes_that_cannot_take_it_are_shown_and_hold_nobody_up(server):
    fleet = Fleet(server, 0)
    fleet.add("a-old", architecture=None)
    fleet.add("b-keyless", stage=Stage.NO_KEY)
    fleet.add("c-pip", stage=Stage.NO_PACKAGE)
    fleet.add("d-armhf", architecture="armhf")
    for name in "e-full", "f-offline", "g-sound":
        fleet.add(name)
    server.enrol("h-never-run")
    fleet.wait()
    fleet.say("e-full", Stage.REFUSED, reason="The disk is too full.")
    fleet.wait()
    assert fleet.offered() == ["f-offline"]
    fleet.say("f-offline", Stage.FETCHING)
    fleet.silence("f-offline")
    fleet.wait()
    assert fleet.offered() == ["g-sound"]
    assert list(fleet.states().values()) == [
        "cannot update",
        "no key pinned",
        "cannot update",
        "no release",
        "refused",
        "waiting",
        "waiting",
        "waiting",
    ]
    assert fleet.reason("e-full") == "The disk is too full."
    assert fleet.reason("f-offline") == "It is offline."
    assert "no such release for armhf" in server.troubles()[f"release {NEW}"]
    client = web_app(server).test_client()
    for query in "q=no key pinned", "show=update:no-key-pinned":
        (row,) = parts(client, f"/nodes?{query}", id="node-")
        assert row.startswith("b-keyless") and f"{NEW} no key pinned" in row
    assert "Update: cannot update" in client.get("/nodes").text
    assert f"{NEW} refused. The disk is too full." in client.get("/nodes/e-full").text
    assert "The disk is too full." in fleet.command("nodes", "e-full").stdout


def test_a_version_that_was_never_added_is_a_trouble_until_it_is(server):
    fleet = Fleet(server, 1, version="v3")
    assert fleet.reason("pi-00") == "The server has no release v3."
    assert "1 node should run v3" in server.troubles()["release v3"]
    assert "not added" in fleet.command("update", "list").stdout
    fleet.shelve("v3")
    fleet.wait()
    assert fleet.offered() and not server.troubles()
    assert fleet.command("update", "remove", "..").exit_code == 1
    assert fleet.command("update", "remove", "v3").stdout == "Removed v3.\n"
    fleet.wait()
    assert fleet.states() == {"pi-00": "no release"}
    toml = server.folder / "server.toml"
    toml.write_text(toml.read_text().replace('"v3"', '""'))
    fleet.wait()
    assert fleet.states() == {"pi-00": None} and not server.troubles()


@pytest.mark.parametrize("illness", ["silent", "source"])
def test_it_waits_for_a_node_that_is_unwell_since_its_switch(server, illness):
    fleet = Fleet(server, 2)
    fleet.update("pi-00")
    if illness == "silent":
        fleet.silence("pi-00")
    else:
        fleet.nodes["pi-00"].sender.beat(b'{"version":"2.1.0","source_errors":{"air":"no answer"}}')
    fleet.wait(plan.SOAK_SECONDS)
    fleet.wait()
    assert not fleet.offered()
    assert "waits for pi-00" in server.troubles()[f"rollout {NEW}"]
    assert "passes over 1 unwell node" in fleet.command("update", "resume", NEW).stdout
    fleet.wait()
    assert fleet.offered() == ["pi-01"]


def test_neither_a_date_nor_a_restart_nor_an_order_shortens_the_soak(server):
    fleet = Fleet(server, 2)
    fleet.update("pi-00")
    assert "has not stopped" in str(fleet.command("update", "resume", NEW).exception)
    for error in 3000, 365 * DAY:
        server.clocks.error = error
        server.restart()
        fleet.wait()
        fleet.wait()
        assert not fleet.offered()


def test_a_slow_node_lets_others_go_first(server):
    fleet = Fleet(server, 2)
    fleet.say("pi-00", Stage.FETCHING)
    fleet.wait(plan.TURN_SECONDS)
    assert not fleet.say("pi-00", Stage.READY)
    assert fleet.offered() == ["pi-01"]


def test_only_the_offered_node_gets_pieces_and_each_fetch_is_answered_once(server):
    fleet = Fleet(server, 2)
    release = fleet.nodes["pi-00"].session.updates.offer.release
    assert fleet.piece("pi-00", release, 300, 700).parts == [CONTENT[300:1000]]
    assert fleet.piece("pi-00", release, 2**53).parts == [b""]
    for refused in fleet.piece("pi-01", release), fleet.piece("pi-00", bytes(16)):
        assert refused.withdrawn and not refused.parts
    recorded = fleet.fetch("pi-00", release)
    assert CONTENT[:32] not in server.exchange(recorded)
    assert hinted_reason(server.exchange(recorded)) is Reason.DUPLICATE
    too_long = fleet.fetch("pi-00", release, 0, MAX_PIECE_BYTES + 1)
    assert hinted_reason(server.exchange(too_long)) is Reason.MALFORMED
    server.revoke("pi-00")
    assert hinted_reason(server.exchange(fleet.fetch("pi-00", release))) is Reason.REVOKED


@pytest.mark.parametrize("rate", ["NODE_BYTES_A_SECOND", "WORKER_BYTES_A_SECOND"])
def test_pieces_have_a_bounded_rate(server, monkeypatch, rate):
    monkeypatch.setattr(serving, rate, 1000)
    server.restart()
    fleet = Fleet(server, 1)
    release = fleet.nodes["pi-00"].session.updates.offer.release
    assert fleet.piece("pi-00", release, 0, 100_000).parts
    assert (later := fleet.piece("pi-00", release)).wait and not later.parts
    server.run_for(200)
    assert fleet.piece("pi-00", release).parts
