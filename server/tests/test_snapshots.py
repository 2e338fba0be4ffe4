"""The whole machine goes back to a snapshot, and nodes hand back what it has forgotten."""

import os
import shutil
from contextlib import closing

import pytest
from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import MAX_LEDGER_COPY_BYTES
from pqcity_node.uplink.ledger_copy import HeldCopy
from pqcity_server.control import copy_key, erasures, holders, ledger_copy, registry
from pqcity_server.control.events import Enrolled, Erased, Invited, InviteVoided, NewStore, Revoked
from pqcity_server.evidence.audit import Audit
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import nodes, tables
from pqcity_server.store.scope import Scope
from support.overlays import mark, unmark
from support.simulator import Server, enrol, reading

START = 1_700_002_800


def send(node, *ids, result=None, time=START, series="1"):
    node.capture(*(reading(id, result or id, time + id, series) for id in ids))
    node.drain()


def speak(node):
    """Its next frame, and all that follows from it with no time passing."""
    node.now += 900
    node.sender.beat(b"{}")
    frames = node.settle()
    for _ in range(2):  # a sync on a channel that the server has lost is tried again, signed
        node.now += 30
        frames += node.settle()
    node.server.upkeep()
    return frames


def held(node):
    return node.credentials.membership.ledger_copy


def stored(server, node):
    assert list(Audit(server.folder).findings()) == []
    rows = server.db.rows("SELECT observation_id, value FROM readings WHERE node = ?", node)
    return {int(id): value for id, value in rows}


class Snapshot:
    def __init__(self, server):
        self.server, self.keys = server, server.root / os.urandom(4).hex()
        server.upkeep()
        shutil.copytree(server.folder / "keys", self.keys)
        with server.db.snapshot():
            self.rows = list(tables.read(server.db))

    def put_back(self):
        server = self.server
        with server.db.transaction():
            tables.replace(server.db, self.rows)
        shutil.rmtree(server.folder / "keys")
        shutil.copytree(self.keys, server.folder / "keys")
        server.restart()


@pytest.fixture(params=[None])
def city(server, request):
    """It has gone back to before `stolen` was revoked and `flat` was erased."""
    holder, stolen, flat = (
        server.enrol(n, mode=request.param) for n in ("holder", "stolen", "flat")
    )
    for node in (holder, stolen, flat):
        send(node, 1, 2)
    snapshot = Snapshot(server)
    send(flat, 3)
    server.revoke("stolen")
    server.erase("flat")
    speak(holder)
    snapshot.put_back()
    assert "stolen" in server.authority.ledger.active and stored(server, "flat") == {1: 1, 2: 2}
    return holder, stolen, flat, snapshot


@pytest.mark.parametrize("city", [None, "message"], indirect=True)
def test_a_holders_next_frame_revokes_and_erases_again(server, city):
    holder, stolen, flat, _ = city
    speak(holder)
    stolen.capture(reading(9))
    speak(stolen), speak(flat)
    assert "revoked" in stolen.session.refusal
    assert stored(server, "stolen") == {1: 1, 2: 2} and stored(server, "flat") == {}
    (cause,) = (text for kind, text in server.troubles().items() if kind.startswith("snapshot"))
    assert "Revoked again: stolen." in cause and "Erased again from: flat." in cause
    server.restart()
    assert server.troubles()["snapshot holder"] == cause
    server.run_for(8 * 86400)
    assert "snapshot holder" not in server.troubles()


def test_a_server_that_was_resumed_and_not_restarted_hears_of_it_too(server, monkeypatch):
    send(holder := server.enrol("holder", mode=None), 1), server.enrol("stolen")
    speak(holder)
    snapshot = Snapshot(server)
    server.revoke("stolen")
    speak(holder)
    monkeypatch.setattr(nodes, "ask_all_to_sync", lambda _: None)
    snapshot.put_back()
    speak(holder)
    assert list(server.authority.ledger.active) == ["holder"]


def test_what_the_revoked_card_stored_meanwhile_goes_and_what_it_corrected_returns(server, city):
    holder, stolen, *_ = city
    send(stolen, 1, 7, result=666), send(stolen, 8, series="new")
    assert stored(server, "stolen") == {1: 666, 2: 2, 7: 666, 8: 8}
    speak(holder)
    assert (
        stored(server, "stolen") == {1: 1, 2: 2} and server.count("versions WHERE value > 2") == 0
    )
    assert server.db.value("SELECT max(high) FROM hourly") == 2
    assert "The 3 readings that the revoked card of stolen" in server.troubles()["snapshot holder"]


def test_what_may_be_from_before_the_revocation_stays_and_is_named(server):
    holder, stolen = server.enrol("holder"), server.enrol("stolen")
    send(holder, 1), send(stolen, 1)
    snapshot = Snapshot(server)
    send(stolen, 2)
    server.revoke("stolen")
    speak(holder)
    snapshot.put_back()
    send(stolen, 3), speak(stolen), speak(holder)
    assert stored(server, "stolen") == {1: 1, 2: 2}
    assert "1 readings of stolen that may be" in server.troubles()["snapshot holder"]


def test_a_wrong_date_alone_erases_nothing(server):
    holder, stolen = server.enrol("holder"), server.enrol("stolen")
    server.clocks.error = 3000
    send(holder, 1), send(stolen, 1)
    server.clocks.error = 0
    snapshot = Snapshot(server)
    server.revoke("stolen")
    speak(holder)
    snapshot.put_back()
    speak(holder)
    assert stored(server, "stolen") == {1: 1} and "stolen" not in server.authority.ledger.active


def test_a_frame_that_waits_while_the_copy_comes_back_is_refused(server, city):
    holder, stolen, *_ = city
    speak(stolen), holder.restart(), holder.step()
    stolen.capture(reading(9))
    server.handle(stolen.poll(flush=True) + holder.poll())
    assert server.count("batch WHERE readings > 0 AND node = 2") == 1
    assert server.refusals()["revoked"] == 1


def test_an_old_copy_harms_no_later_card_and_no_later_reading(server, city, monkeypatch):
    holder, _, flat, _ = city
    old = held(holder)
    speak(holder)
    send(card := server.enrol("stolen", server.root / "new card", replace=True), 5)
    send(flat, 6, time=server.clocks.true_time())
    events = [e for e in server.authority.ledger.events if not isinstance(e, NewStore)]
    holder.credentials.update(ledger_copy=old)
    monkeypatch.setattr(ledger_copy.LedgerCopy, "is_behind", lambda *_: True)
    holder.restart(), speak(holder), send(card, 7)
    assert [e for e in server.authority.ledger.events if not isinstance(e, NewStore)] == events
    assert stored(server, "stolen") == {1: 1, 2: 2, 5: 5, 7: 7} and stored(server, "flat") == {6: 6}


def test_a_card_that_was_enrolled_before_the_copy_came_back_is_spared(server, city):
    holder, stolen, *_ = city
    send(stolen, 4)
    send(card := server.enrol("stolen", server.root / "new card", replace=True), 5)
    speak(holder), send(card, 6)
    assert stored(server, "stolen") == {1: 1, 2: 2, 5: 5, 6: 6}


@pytest.mark.parametrize("was_spent", [False, True])
def test_a_revoked_token_is_void_again(server, was_spent):
    send(holder := server.enrol("holder"), 1)
    (token,) = registry.invite(server.folder, ["new"], url=server.url)
    snapshot = Snapshot(server)
    server.revoke("new")
    speak(holder)
    snapshot.put_back()
    if was_spent:
        enrol(server.root / "thief", token, server.exchange)
    speak(holder)
    with pytest.raises(PqcityError):
        enrol(server.root / "thief", token, server.exchange, again=True)
    assert list(server.authority.ledger.active) == ["holder"]


@pytest.mark.parametrize("at", [0, 20, 40, -1])
def test_an_altered_copy_changes_nothing_and_is_reported(server, city, at):
    holder, copy = city[0], bytearray(held(city[0]))
    copy[at] ^= 1
    holder.credentials.update(ledger_copy=bytes(copy))
    send(holder, 9), speak(holder)
    assert "stolen" in server.authority.ledger.active and not server.authority.ledger.erasures
    assert "cannot open" in server.troubles()["snapshot holder"] and held(holder) == b""


def test_a_copy_shows_no_name_and_hardly_its_size(city):
    copy = held(city[0])
    assert b"flat" not in copy and b"stolen" not in copy and len(copy) == 48 + ledger_copy.PADDED_TO


def test_it_outlasts_a_new_root_and_a_restore_into_an_empty_folder(server, tmp_path):
    send(holder := server.enrol("holder"), 1), server.enrol("early"), server.enrol("stolen")
    server.revoke("early")
    speak(holder)
    before = held(holder)
    server.rotate(root=True)
    speak(holder), speak(holder)
    assert held(holder) not in (b"", before) and "snapshot holder" not in server.troubles()
    backup(server.folder, tmp_path / "file")
    server.revoke("stolen")
    speak(holder)
    server.stop()
    shutil.rmtree(server.folder)
    restore(server.folder, tmp_path / "file", "sqlite", system=server.clocks.system)
    server.restart()
    assert "stolen" in server.authority.ledger.active
    speak(holder)
    assert list(server.authority.ledger.active) == ["holder"]


@pytest.mark.parametrize("remedy", ["restore --after-theft", "rotate --root"])
def test_a_thief_of_the_server_cannot_erase_through_a_copy(server, tmp_path, remedy):
    send(holder := server.enrol("holder"), 1)
    backup(server.folder, tmp_path / "file")
    snapshot = Snapshot(server)
    server.erase("holder")
    speak(holder)
    assert held(holder)
    if remedy == "rotate --root":
        snapshot.put_back()
        server.rotate(root=True)
    else:
        server.stop()
        restore(server.folder, tmp_path / "file", after_theft=True, system=server.clocks.system)
        server.restart()
    speak(holder)
    assert (
        stored(server, "holder") == {1: 1} and "cannot open" in server.troubles()["snapshot holder"]
    )


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_copy_that_was_sealed_from_a_backup_changes_nothing(server, tmp_path, is_restored):
    send(holder := server.enrol("holder"), 1), server.enrol("other")
    backup(server.folder, tmp_path / "file")
    restore(tmp_path / "spare" / "server", tmp_path / "file", "sqlite")
    with closing(Server(tmp_path / "spare")) as spare:
        spare.revoke("other")
        spare.erase("holder")
        copy = ledger_copy.LedgerCopy(spare.authority, spare.db).sealed()
    if is_restored:
        server.stop()
        shutil.rmtree(server.folder)
        restore(server.folder, tmp_path / "file", "sqlite", system=server.clocks.system)
        server.restart()
        server.run_for(copy_key.TRUSTING_SECONDS + 60)
        server.restart()
    holder.credentials.update(ledger_copy=copy)
    holder.restart(), speak(holder)
    assert stored(server, "holder") == {1: 1} and "other" in server.authority.ledger.active
    assert "cannot open" in server.troubles()["snapshot holder"]


def test_only_a_few_long_enrolled_nodes_pay_for_it_and_a_silent_one_is_replaced(server):
    fleet = [server.enrol(f"pi-{n}", mode=None) for n in range(9)]
    for node in fleet:
        speak(node), speak(node)
    usual = len(speak(fleet[-1]))
    server.enrol("stolen"), server.revoke("stolen")
    frames = [len(speak(node)) for node in reversed(fleet)][::-1]
    assert [n for n, node in enumerate(fleet) if held(node)] == [3, 4, 5]
    assert frames[:3] + frames[6:] == [usual] * 6
    server.run_for(holders.SILENT_SECONDS + 1)
    for node in fleet[4:] + fleet[:3]:
        speak(node)
    assert sum(bool(held(node)) for node in fleet[4:] + fleet[:3]) >= holders.HOLDERS


def test_a_node_that_cannot_hold_it_is_never_asked(server, monkeypatch):
    monkeypatch.setattr(HeldCopy, "report", lambda _: None)
    speak(old := server.enrol("old", mode=None))
    usual = len(speak(old))
    server.enrol("stolen"), server.revoke("stolen")
    assert len(speak(old)) == usual and held(old) == b""


def test_no_server_can_keep_a_node_handing_back(server, city, monkeypatch):
    monkeypatch.setattr(server.ingest.writer._syncs, "_exchange_copies", lambda *_: (None, True))
    city[0].restart(), send(city[0], 9)
    server.upkeep()
    assert 9 in stored(server, "holder")


def test_a_full_copy_is_within_the_limit_and_says_what_it_lacks(server, monkeypatch):
    send(holder := server.enrol("holder"), 1)
    snapshot, authority = Snapshot(server), server.authority
    identity, events = holder.credentials.identity.public, []
    for n in range(ledger_copy.MAX_CARDS + 1):
        card = structs.replace(identity, data=os.urandom(8))
        events.append(Enrolled(n * 1.1, f"n{n}", card, os.urandom(32), 2, n))
        events.append(Revoked(START + n * 1.1, f"n{n}", card.id))
        events.append(Invited(0, "x", os.urandom(32), 1))
        events.append(InviteVoided(START + n * 1.3, "x"))
    for n in range(ledger_copy.MAX_ERASURES + 1):
        names = tuple(("s", os.urandom(400).hex()) for _ in range(1 + 200 * (n == 200)))
        scope = Scope(os.urandom(31).hex(), None, None, None, 1.0, None, erased_from=names)
        events.append(Erased(START + n, scope, b"", os.urandom(8)))
    authority.ledger.add(*events)
    monkeypatch.setattr(authority, "mirror", lambda _: None)
    speak(holder)
    assert 64_000 < len(held(holder)) <= MAX_LEDGER_COPY_BYTES
    snapshot.put_back()
    monkeypatch.setattr(erasures, "carry_out", lambda *_: (0, None))
    speak(holder)
    cause = server.troubles()["snapshot holder"]
    assert "Too large for the copy" in cause and "no room for earlier" in cause


def test_marks_come_back_without_their_reasons(server):
    send(holder := server.enrol("holder"), 1, 2, 3, 4)
    mark(server, "holder", START + 1, START + 3, "before")
    snapshot = Snapshot(server)
    mark(server, "holder", START + 4, None, "after")
    unmark(server, "holder", START + 2, START + 3)
    speak(holder)
    snapshot.put_back()
    assert stored(server, "holder") == {1: None, 2: None, 3: 3, 4: 4}
    speak(holder)
    assert stored(server, "holder") == {1: None, 2: 2, 3: 3, 4: None}
    assert "Marked again as before, but without the reasons: holder." in str(server.troubles())
