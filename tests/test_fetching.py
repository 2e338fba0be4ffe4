"""From `server update add` to a staged release, with a real node and server and no sockets."""

import errno
import random
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec import structs

from pqcity.server import server as commands
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.release import MAX_SIGNED_BYTES
from pqcity_node.outbox.file import State
from pqcity_node.outbox.outbox import Settled
from pqcity_node.upkeep import updater
from pqcity_node.upkeep.versions import staging
from pqcity_node.upkeep.versions.layout import Stage, Trust
from pqcity_node.uplink import download
from pqcity_server.control.updates.shelf import Shelved, path_of
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from support.signed_release import new_key, write_release
from support.simulator import reading
from support.updating import UpdatingNode, alter_files, alter_manifest

noise, KEY, DAY = random.Random(1).randbytes, new_key(), 86_400
OLD = {"lib/same.so": noise(500_000), "lib/code.py": b"old"}
CHANGED = {"lib/code.py": noise(200_000), "lib/empty": b""}
CHANGED |= {f"lib/{n}.py": noise(50) for n in range(30)}
VERSION = "2.0.2"


class Rollout:
    def __init__(self, server, pinned=KEY):
        self.server, self.fetched = server, 0
        self.enrol(pinned)
        server.configure(f'node = [{{match = "*", version = "{VERSION}"}}]')

    def enrol(self, pinned=KEY, card="card", replace=False):
        folder = self.server.root / card
        self.node = self.server.enrol("pi", folder, replace, UpdatingNode, key=pinned, files=OLD)

    def command(self, *words):
        return CliRunner().invoke(commands, [*map(str, words), "--dir", self.server.folder])

    def release(self, key=KEY, serial=2, **how):
        return write_release(self.server.root / "release", key, serial, OLD | CHANGED, **how)

    def add(self):
        assert self.command("update", "add", self.release()).exit_code == 0
        return self

    def smuggle(self, path):
        """As whoever has stolen the server can."""
        path_of(self.server.folder, VERSION, "arm64").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, path_of(self.server.folder, VERSION, "arm64"))

    def run(self, rounds=4, until=lambda: False):
        for _ in range(rounds):
            self.server.run_for(30)
            self.node.now += 60
            if not self.node.session.channel:
                self.node.sender.beat(b'{"version":"2.0.1"}')
            self.node.sender.show_life()
            while frames := self.node.step():
                self.fetched += sum(len(f) for f in frames if f.startswith(Type.PIECE.prefix))
                if until():
                    return self.state()
        self.server.run_for(30)
        return self.state()

    def halfway(self):
        self.run(until=lambda: self.fetched > 50_000)
        assert self.fetched > 50_000 and not self.node.updates.wanted
        return self

    def state(self):
        return self.server.db.row("SELECT update_state, update_reason FROM nodes")

    def staged(self):
        return self.node.staged()

    def assert_ready(self):
        assert self.run(8) == ("switching", None)
        assert self.node.updates.wanted.version == VERSION
        assert self.staged() == set(CHANGED.values())


def test_a_node_fetches_only_what_changed_and_is_then_updated(server):
    rollout = Rollout(server).add()
    rollout.assert_ready()
    assert 200_000 < rollout.fetched < 215_000
    rollout.node.conclude(Stage.KEPT)
    assert rollout.run() == ("updated", None)
    assert not rollout.staged() and not (rollout.node.folder / updater.FILE).exists()


def test_readings_go_on_and_pieces_fit_a_small_link(server):
    rollout = Rollout(server).add()
    rollout.node.largest_frame = 2000
    rollout.halfway().node.capture(reading(1))
    assert max(map(len, rollout.node.step())) <= 2000
    assert server.count() == 1 and not rollout.node.updates.wanted
    rollout.assert_ready()


def _lose_the_link(rollout):
    for _ in range(20):
        rollout.node.now += 300
        rollout.node.poll()


def _restore(rollout):
    server = rollout.server
    server.stop()
    restore(server.folder, server.root / "backup")
    server.restart()


def _set_clocks_wrong(rollout):
    rollout.node.clock_error, rollout.server.clocks.error = -1e10, 365 * DAY
    rollout.node.restart()


@pytest.mark.system
@pytest.mark.parametrize(
    "interruption",
    [
        _lose_the_link,
        _restore,
        _set_clocks_wrong,
        pytest.param(lambda it: it.node.restart(), id="node restarts"),
        pytest.param(lambda it: it.server.restart(), id="server restarts"),
        pytest.param(lambda it: it.server.rotate(erase_now=True), id="keys erased"),
        pytest.param(lambda it: it.server.rotate(policy="level-5"), id="policy moves"),
    ],
)
def test_a_download_resumes(server, interruption):
    rollout = Rollout(server)
    backup(server.folder, server.root / "backup")
    interruption(rollout.add().halfway())
    rollout.assert_ready()
    assert rollout.fetched < 215_000


def test_a_file_that_a_power_cut_spoilt_is_fetched_afresh(server):
    rollout = Rollout(server).add().halfway()
    (part,) = rollout.node.folder.glob("update/files/*.zst")
    part.write_bytes(bytes(part.stat().st_size))
    rollout.node.restart()
    rollout.assert_ready()


def test_a_new_card_is_not_blamed_for_the_old_one(server, monkeypatch):
    rollout = Rollout(server).add()
    with monkeypatch.context() as patch:
        patch.setattr(staging, "SPARE_BYTES", 2**60)
        assert rollout.run()[0] == "refused"
    rollout.enrol(card="new card", replace=True)
    rollout.assert_ready()


def test_a_return_is_reported_until_the_operator_retries(server):
    rollout = Rollout(server).add()
    for cause in "It crashed.", "It hung.":
        rollout.assert_ready()
        rollout.node.conclude(Stage.RETURNED, cause)
        rollout.node.restart()
        assert rollout.run() == ("returned", cause)
        assert cause in server.troubles()[f"rollout {VERSION}"]
        assert not rollout.staged() and not rollout.node.updates.wanted
        assert rollout.command("update", "resume", VERSION, "--retry").exit_code == 0


def test_what_was_rejected_during_a_probation_arrives_once_the_old_version_is_back(server):
    rollout = Rollout(server).add()
    rollout.assert_ready()
    node = rollout.node
    node.capture(reading(1, 21.5))
    node.sender.poll(node.now, flush=True)
    with closing(sqlite3.connect(node.folder / "outbox.db")) as db:
        (sequence,) = db.execute("SELECT max(sequence) FROM batch WHERE readings > 0").fetchone()
    node.outbox.settle({sequence: Settled(State.REJECTED)}, 0)
    assert node.outbox.summary().quarantined == 1
    node.conclude(Stage.RETURNED, "The server rejected its readings.")
    assert rollout.run()[0] == "returned"
    assert (server.values(), node.outbox.summary().quarantined) == ({"1": 21.5}, 0)


def test_a_postponed_switch_is_asked_for_again_until_it_is_called_off(server):
    rollout = Rollout(server).add()
    rollout.assert_ready()
    rollout.node.conclude(Stage.POSTPONED)
    rollout.assert_ready()
    assert rollout.fetched < 215_000
    rollout.command("update", "remove", VERSION)
    assert rollout.run()[0] == "no release"
    assert rollout.staged() and not rollout.node.updates.wanted
    rollout.node.now += updater.KEPT_SECONDS
    rollout.run()
    assert not rollout.staged()


def test_a_node_with_no_key_says_so_until_one_is_pinned(server):
    rollout = Rollout(server, pinned=None).add()
    assert rollout.run()[0] == "no key pinned" and not rollout.fetched
    assert f"{VERSION} no key pinned" in rollout.command("nodes").stdout
    rollout.node.layout.save_trust(Trust(KEY.secret.public.fingerprint.hex()))
    rollout.assert_ready()


BROKEN = {
    "is not signed, or": lambda it: alter_manifest(it.release(), lambda _: b""),
    "signature does not hold": lambda it: alter_manifest(it.release(), lambda d: d[:-9] + bytes(9)),
    "is over 4,000,000": lambda it: alter_manifest(it.release(), lambda d: d * 2000),
    "not what was signed": lambda it: alter_files(it.release(), lambda d: d[::-1] * 2),
    "was altered": lambda it: alter_files(it.release(), lambda d: d[:-1]),
}
FOREIGN = {
    "not signed by the release key": lambda it: it.release(new_key()),
    "is not newer": lambda it: it.release(serial=1),
    "is for armhf": lambda it: it.release(architecture="armhf"),
    "was offered as": lambda it: it.release(serial=3),
}


@pytest.mark.parametrize("cause", BROKEN | FOREIGN)
def test_a_bad_release_is_refused_once_with_its_cause(server, cause):
    rollout = Rollout(server)
    rollout.smuggle(path := (BROKEN | FOREIGN)[cause](rollout))
    state, reason = rollout.run()
    assert state == "refused" and cause in reason
    assert not rollout.staged() and (fetched := rollout.fetched) < MAX_SIGNED_BYTES + 150_000
    rollout.node.restart()
    assert rollout.run() == (state, reason) and rollout.fetched == fetched
    if cause in BROKEN:
        rollout.command("update", "remove", VERSION)
        assert rollout.command("update", "add", path).exit_code == 1
        assert not path_of(server.folder, VERSION, "arm64").exists()


def test_add_takes_one_release_of_a_version(server):
    rollout = Rollout(server).add()
    assert "already has" in rollout.command("update", "add", server.root / "release").stdout
    other = rollout.release(new_key())
    assert "different release" in str(rollout.command("update", "add", other).exception)
    other.write_bytes(other.read_bytes()[:100_000])
    assert "not a whole release" in str(rollout.command("update", "add", other).exception)


def test_a_disk_that_fills_up_is_a_clear_refusal(server, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rollout = Rollout(server).add().halfway()
    monkeypatch.setattr(staging.Staging, "add", no_room)
    monkeypatch.setattr(updater, "files", SimpleNamespace(save=no_room))
    assert rollout.run() == ("refused", updater.DISK_FULL)
    assert not rollout.staged()


def test_a_server_that_drips_bytes_draws_few_fetches(server, monkeypatch):
    read, calls = Shelved.read, []
    rollout = Rollout(server).add()
    monkeypatch.setattr(Shelved, "read", lambda *a: calls.append(a) or read(*a[:3], 1))
    rollout.run(10)
    assert download.FETCHES <= len(calls) < download.FETCHES + 12


def test_a_server_that_offers_without_end_draws_few_downloads(server):
    rollout = Rollout(server)
    rollout.smuggle(rollout.release(new_key()))
    rollout.run()
    node, offer = rollout.node, rollout.node.session.updates.report.offer

    def is_taken(attempt):
        node.session.updates.offer = structs.replace(offer, attempt=attempt)
        node.fetches()
        return node.session.updates.report.reason != updater.TOO_MANY

    for attempt in range(1, 15):
        node.restart()  # as at each probation
        assert is_taken(attempt) == (attempt < updater.ATTEMPTS)
    node.now += DAY / updater.ATTEMPTS_A_DAY
    assert is_taken(20) and not is_taken(21)
