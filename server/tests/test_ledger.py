"""Who may speak, and what has been stored, is not the database's to decide."""

import shutil

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_server.control import ledger, registry
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import prove
from pqcity_server.store import tables
from support.evidence import find_reading
from support.simulator import Node, Server, reading

MODES = pytest.mark.parametrize("mode", ["message", "channel"])


def send(node, *ids):
    node.capture(*map(reading, ids))
    node.drain()


def findings(server):
    return [finding.what for finding in Audit(server.folder).findings()]


def rows_of(server):
    with server.db.snapshot():
        return list(tables.read(server.db))


def put_back(server, rows):
    with server.db.transaction():
        tables.replace(server.db, rows)


def test_a_revoked_card_stays_out_whatever_the_tables_say(server):
    node = server.enrol("pi")
    send(node, 1)
    frame = node.seal(reading(2)).frame
    server.revoke("pi")
    server.upkeep()
    server.db.change("UPDATE node SET revoked = NULL")
    assert hinted_reason(server.exchange(frame)) is Reason.REVOKED
    assert findings(server) == ["edited"]
    server.restart()
    assert hinted_reason(server.exchange(frame)) is Reason.REVOKED
    assert server.db.value("SELECT state FROM nodes") == "revoked"


def test_a_thief_cannot_bring_its_own_servers_rows_in(server, tmp_path):
    """It copies the folder, enrols a card on the copy, and writes the copy's rows back."""
    if server.db.for_update:
        pytest.skip("the copy would share the database")
    send(server.enrol("pi"), 1)
    shutil.copytree(server.folder, tmp_path / "stolen" / "server")
    copy = Server(tmp_path / "stolen")
    thief = copy.enrol("pi", replace=True)
    send(thief, 666)
    put_back(server, rows_of(copy))
    server.restart()
    assert hinted_reason(server.exchange(thief.seal(reading(2)).frame)) is Reason.UNKNOWN_SIGNER
    card = Node(server, thief.folder)
    card.settle()
    assert not card.session.suite and "forged" in findings(server)
    with pytest.raises(PqcityError, match="never enrolled"):
        prove(server.folder, find_reading(server.folder, "pi", "666"))
    copy.close()


def test_a_stolen_acceptance_key_is_of_no_use_after_a_roll_over(server, tmp_path):
    if server.db.for_update:
        pytest.skip("the copy would share the database")
    node = server.enrol("pi")
    send(node, 1)
    shutil.copytree(server.folder, tmp_path / "stolen" / "server")
    copy = Server(tmp_path / "stolen")
    copy.exchange(node.seal(reading(666), sequence=9).frame)
    server.rotate(root=True)
    put_back(server, rows_of(copy))
    assert findings(server) == ["forged"]
    copy.close()


@MODES
@pytest.mark.parametrize("running", [False, True])
def test_an_older_database_undoes_nothing_and_the_readings_come_again(server, running, mode):
    node, stolen = server.enrol("pi", mode=mode, batch_size=2), server.enrol("stolen")
    send(node, 1, 2)
    older = rows_of(server)
    late = server.enrol("late", mode=mode)
    send(node, 3, 4, 5)
    send(late, 6)
    ids = {id for (id,) in server.db.rows("SELECT id FROM batch")}
    server.revoke("stolen")
    put_back(server, older)
    assert "missing" in findings(server)
    server.upkeep() if running else server.restart()
    for each in (node, late, stolen):
        each.sender.beat(b"{}")
        each.settle()
        each.now += 10
        each.settle()
    send(node, 7)
    late.drain()
    assert sorted(server.values()) == list("1234567") and not stolen.session.suite
    assert server.db.value("SELECT min(id) / 65536 FROM readings WHERE value > 2") > max(ids)
    assert findings(server) == []


@MODES
@pytest.mark.parametrize("node_restarts", [False, True])
def test_after_a_snapshot_of_the_whole_machine_the_readings_come_again(
    server, tmp_path, node_restarts, mode
):
    node = server.enrol("pi", mode=mode, batch_size=1)
    send(node, 1, 2)
    older = rows_of(server)
    shutil.copytree(server.folder / "keys", tmp_path / "keys")
    send(node, 3, 4)
    shutil.copytree(tmp_path / "keys", server.folder / "keys", dirs_exist_ok=True)
    put_back(server, older)
    server.restart()
    if node_restarts:
        node.restart()
    node.capture(reading(5))
    node.settle()
    node.drain()
    assert sorted(server.values()) == list("12345") and findings(server) == []
    node.restart()
    assert len(node.settle()) == 2  # a sync, and nothing is sent again


def test_a_line_that_a_power_cut_tore_is_dropped_and_other_damage_stops_the_server(server):
    path = server.folder / ledger.FILE
    path.write_bytes(path.read_bytes() + b'{"event":"Revoked","ti')
    send(server.enrol("pi"), 1)
    server.restart()
    assert list(server.authority.ledger.active) == ["pi"]
    path.write_bytes(path.read_bytes().replace(b"Enrolled", b"Enrolled!"))
    with pytest.raises(PqcityError, match="damaged"):
        registry.invite(server.folder, ["other"])


def test_no_secret_is_in_the_database(server):
    send(server.enrol("pi", mode="channel", batch_size=1), 1, 2, 3)
    stored = b"".join(
        cell
        for _, rows in rows_of(server)
        for row in rows
        for cell in row
        if isinstance(cell, bytes)
    )
    node, (acceptance,) = server.nodes[0], server.authority.ledger.events[1:2]
    secrets = acceptance.secret, node.outbox.seed_key, *node.session.channel.keys[:5]
    assert not any(secret in stored for secret in secrets)
