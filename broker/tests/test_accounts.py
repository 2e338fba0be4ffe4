"""Accounts and limits, against a real Mosquitto."""

import json
import os
import signal
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from pqcity_broker import accounts, mosquitto, tls
from pqcity_broker.accounts import ALL_UP, SERVER, SHARED_UP, Accounts
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, client_name, down_topic, up_topic
from support.city import alive, children, free_ports, peak_memory, start_mosquitto, wait_for
from support.mqtt_peer import Peer, publish_packet

A, B = client_name("a"), client_name("b")


def mosquitto_pid(folder):
    def found():
        with suppress(OSError):
            for pid in children(os.getpid()):
                words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                if words[0].endswith("mosquitto") and str(folder) in words[2]:
                    return pid
        return None

    return wait_for(found)


@pytest.fixture
def broker(tmp_path, monkeypatch):
    """Has accounts for the server and for nodes a and b."""
    monkeypatch.setattr(mosquitto, "MEMORY_BYTES", 100_000_000)
    (port,), folder = free_ports(1), tmp_path / "my broker #1"
    admin = Account("127.0.0.1", port, mosquitto.ADMIN, "admin")
    with ExitStack() as stack:
        stack.enter_context(closing(start_mosquitto(folder, port, "admin")))
        keeper = stack.enter_context(closing(Accounts(admin, "s")))
        keeper.want({"a": "pa", "b": "pb"})
        Peer.once_admitted(port, B, "pb")
        yield SimpleNamespace(port=port, folder=folder, keeper=keeper, admin=admin)


@pytest.mark.parametrize(
    "account", [(), (A, "pb"), (A, None), ("stranger", "pa")], ids=lambda account: str(account)
)
def test_nobody_gets_in_without_an_account(broker, account):
    assert not Peer(broker.port, *account).admitted


def test_a_node_is_confined_to_its_two_topics(broker):
    a = Peer(broker.port, A, "pa")
    assert a.subscribe(down_topic("a")) and a.publish(up_topic("a"), b"mine")
    for topic in (up_topic("b"), down_topic("b"), down_topic("a"), mosquitto.CONTROL, "other"):
        assert not a.publish(topic, b'{"commands": []}'), topic
    others = (down_topic("b"), up_topic("b"), down_topic("+"), ALL_UP, SHARED_UP, "#", "$SYS/#")
    for topic in (*others, f"$share/x/{down_topic('b')}", f"{mosquitto.CONTROL}/response"):
        assert not a.subscribe(topic), topic
    assert not a.dropped()


def test_a_node_cannot_take_over_the_connection_of_another(broker):
    b = Peer(broker.port, B, "pb")
    assert not Peer(broker.port, A, "pa", client_id=B).admitted
    assert b.publish(up_topic("b"), b"still here")


def test_workers_share_the_frames(broker):
    workers = [Peer(broker.port, SERVER, "s", client_id=name) for name in ("one", "two")]
    assert all(worker.subscribe(SHARED_UP) for worker in workers)
    a = Peer(broker.port, A, "pa")
    assert a.publish(up_topic("a"), b"1") and a.publish(up_topic("a"), b"2")
    assert {worker.receive() for worker in workers} == {b"1", b"2"}


def test_a_removed_or_replaced_account_is_disconnected(broker):
    a, b = Peer(broker.port, A, "pa"), Peer(broker.port, B, "pb")
    broker.keeper.want({"b": "new"})
    wait_for(lambda: a.dropped() and b.dropped())
    assert Peer.once_admitted(broker.port, B, "new").subscribe(down_topic("b"))
    assert not Peer(broker.port, A, "pa").admitted and not Peer(broker.port, B, "pb").admitted


def test_a_suspension_ends(broker, monkeypatch):
    monkeypatch.setattr(accounts, "SUSPENSION_SECONDS", 0.9)
    a, b = Peer(broker.port, A, "pa"), Peer(broker.port, B, "pb")
    broker.keeper.suspend("a")
    wait_for(a.dropped)
    assert Peer.once_admitted(broker.port, A, "pa").publish(up_topic("a"), b"back")
    assert not b.dropped()


def test_a_new_run_reads_every_page_of_accounts_and_spares_those_of_others(broker, monkeypatch):
    broker.keeper.close()
    admin = Peer(broker.port, mosquitto.ADMIN, "admin")
    create = {"command": "createClient", "username": "lights", "password": "theirs"}
    admin.publish(mosquitto.CONTROL, json.dumps({"commands": [create]}))
    monkeypatch.setattr(accounts, "LISTED_A_REQUEST", 2)
    a, b = Peer(broker.port, A, "pa"), Peer(broker.port, B, "pb")
    with closing(Accounts(broker.admin, "s")) as keeper:
        keeper.want({"a": "pa"})
        wait_for(b.dropped)
    assert a.publish(up_topic("a"), b"undisturbed")
    assert Peer(broker.port, "lights", "theirs").admitted


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_accounts_outlive_a_kill_that_cuts_their_file(broker, kept):
    pid, path = mosquitto_pid(broker.folder), broker.folder / "accounts.json"
    os.truncate(path, int(kept * path.stat().st_size))
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not alive(pid))
    assert Peer.once_admitted(broker.port, A, "pa").publish(up_topic("a"), b"back")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_new_file_holds_every_account_before_any_command_is_sent(tmp_path):
    (port,), fleet = free_ports(1), {f"n{number}": f"p{number}" for number in range(300)}
    mosquitto.write_admin(tmp_path, "admin", lambda: accounts.creating("s", fleet))
    assert b'"p299"' not in (tmp_path / "accounts.json").read_bytes()
    with closing(start_mosquitto(tmp_path, port, "admin")):
        last = Peer.once_admitted(port, client_name("n299"), "p299")
        assert last.publish(up_topic("n299"), b"mine") and not last.publish(up_topic("n1"), b"no")
        assert not Peer(port, client_name("n299"), "p299", client_name("n1")).admitted


def test_a_subscriber_that_stops_reading_cannot_exhaust_the_memory(broker):
    pid, server = mosquitto_pid(broker.folder), Peer(broker.port, SERVER, "s")
    assert server.subscribe(ALL_UP)
    packet, connection = publish_packet(up_topic("a"), bytes(1_900_000)), None
    for _ in range(2 * mosquitto.MEMORY_BYTES // len(packet)):
        try:
            if not connection:
                a = Peer(broker.port, A, "pa")
                if not (connection := a.client.socket()):
                    continue
                connection.settimeout(30)
            connection.sendall(packet)
        except ConnectionError:
            connection = None
    assert 0.5 < peak_memory(pid) * 1e6 / mosquitto.MEMORY_BYTES < 1.2
    server.client.socket().close()
    assert Peer.once_admitted(broker.port, B, "pb").publish(up_topic("b"), b"after")


def test_tls_trusts_the_pinned_certificate_alone(tmp_path):
    (port,), pair = free_ports(1), tls.certificate(tmp_path / "ours")

    def client(certificate):
        account = Account("127.0.0.1", port, mosquitto.ADMIN, "admin", certificate.read_text())
        made = MqttClient(account, "test", [f"{mosquitto.CONTROL}/response"], print, eager=True)
        made.start()
        return closing(made)

    with closing(start_mosquitto(tmp_path, port, "admin", pair)):
        with client(pair[0]) as right:
            wait_for(lambda: right.ready)
        with client(tls.certificate(tmp_path / "another")[0]) as wrong:
            wait_for(lambda: "certificate" in wrong.problem)
        assert not Peer(port, mosquitto.ADMIN, "admin").admitted
