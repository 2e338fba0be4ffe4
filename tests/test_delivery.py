"""Real processes and a real Mosquitto, as an operator runs them."""

import os
import signal
import socket
from contextlib import closing
from hashlib import sha512
from pathlib import Path

import pytest

from faults.feed import MODES, Feed, compare, delivered
from faults.insider import Insider
from pqcity_broker import mosquitto
from pqcity_broker.supervisor import Supervised
from pqcity_core.protocol import message
from pqcity_core.protocol.frames import Reason, Type, encode, join
from pqcity_core.protocol.keys import Purpose
from pqcity_core.protocol.receipt import Outcome, hinted_reason
from pqcity_core.transport.mqtt import client_name, down_topic, up_topic
from pqcity_node.outbox import summarise
from pqcity_node.uplink.credentials import Credentials
from support.city import (
    City,
    alive,
    children,
    free_ports,
    need,
    pqcity,
    prepend,
    start_mosquitto,
    wait_for,
    write_page,
)
from support.mqtt_peer import Peer
from support.simulator import reading

PAIR = 'kem = "ML-KEM-1024"\nsignature = "ML-DSA-87"'


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """One server for the tests that leave it as it was."""
    with closing(City(tmp_path_factory.mktemp("city"))) as city:
        yield city.start()


def routes(city, node):
    query = "SELECT kem, signature, transport, sum(readings) FROM timings WHERE node = ?"
    return set(city.rows(f"{query} AND readings > 0 GROUP BY 1, 2, 3", node))


def name_broker(city, text):
    with city.toml.open("a") as file:
        file.write(f'[broker]\nhost = "127.0.0.1"\n{text}\n')


def test_a_backlog_goes_out_under_the_pair_that_node_toml_names(city):
    """The server refuses the first pair while the backlog builds up, and never stops."""
    prepend(city.toml, 'allow = ["X-Wing", "ML-DSA-65", "ML-KEM-1024", "ML-DSA-87"]')
    city.start()
    feeds = live, stopped = [Feed(city, name).add(50).start() for name in ("live", "stopped")]
    delivered(feeds)
    for feed in feeds:
        prepend(feed.folder / "node.toml", 'kem = "ML-KEM-512"')
    for feed in feeds:
        wait_for(lambda feed=feed: "does not accept ML-KEM-512" in city.log(feed.name))
        feed.add(200)
    wait_for(lambda: [summarise(feed.folder).backlog for feed in feeds] == [200, 200])
    stopped.process.terminate()
    assert stopped.process.wait(30) == 0
    for path in (live.folder / "node.toml", stopped.folder / "node.toml"):
        path.write_text(path.read_text().replace('kem = "ML-KEM-512"', PAIR))
    stopped.start()
    compare(feeds)
    for feed in feeds:
        before, after = (
            ("X-Wing", "ML-DSA-65", "mqtt", 50),
            ("ML-KEM-1024", "ML-DSA-87", "mqtt", 200),
        )
        assert routes(city, feed.name) == {before, after}


def test_node_broker_and_server_are_each_killed_in_mid_flight(city):
    city.start()
    feeds = [Feed(city, mode, batch_size=2).add(2).start() for mode in MODES]

    def mid_flight():
        """Stops the server at a moment when it has stored some of each backlog, but not all."""
        while True:
            before = [feed.add(400).stored() for feed in feeds]
            wait_for(lambda before=before: all(map(int.__gt__, map(Feed.stored, feeds), before)))
            city.server.send_signal(signal.SIGSTOP)
            if all(feed.waiting() for feed in feeds):
                return
            city.server.send_signal(signal.SIGCONT)

    mid_flight()
    for feed in feeds:
        feed.kill()
        feed.start()
    city.server.send_signal(signal.SIGCONT)

    mid_flight()
    os.kill(first := city.broker_pid(), signal.SIGKILL)
    city.server.send_signal(signal.SIGCONT)
    delivered(feeds)
    second = city.broker_pid()
    assert second != first

    mid_flight()
    city.server.kill()
    wait_for(lambda: not alive(second))
    city.start()
    compare(feeds)
    third = city.broker_pid()
    city.stop()
    assert not alive(third)
    assert "as root" not in city.log("server")


def test_the_servers_broker_confines_each_node(running):
    mine, theirs = Peer.of(running.enrol("mine")), Peer.of(running.enrol("theirs"))
    assert not Peer(running.mqtt_port).admitted
    assert not mine.publish(up_topic("theirs"), b"frame")
    assert not mine.subscribe(down_topic("theirs"))
    account = Credentials(running.root / "mine").membership.broker
    assert not Peer(
        account.port, account.username, account.password, client_name("theirs")
    ).admitted
    assert theirs.subscribe(down_topic("theirs"))
    pqcity("server", "revoke", "theirs", "--dir", running.folder)
    wait_for(theirs.dropped)
    assert mine.publish(up_topic("mine"), b"frame")


def test_a_node_cannot_pass_off_the_ciphertext_of_another(running):
    author, thief = Insider(running, "author"), Insider(running, "thief")
    sealed = message.seal(author.batch(reading(1)), author.suite)
    parts, signer = message.read_message(sealed.frame), thief.suite.signer
    parts.claim.node, parts.claim.signing_key = "thief", signer.id
    header, inner = encode(parts.claim), sha512(parts.capsule + parts.ciphertext).digest()
    signature = signer.sign(Purpose.MESSAGE, message.signed_hash(header, inner))
    stolen = join(Type.MESSAGE, header, parts.capsule, parts.ciphertext, signature, parts.trailer)
    assert hinted_reason(thief.exchange(stolen)) is Reason.BAD_CIPHERTEXT
    assert hinted_reason(thief.exchange(sealed.frame)) is Reason.WRONG_TOPIC
    query = "SELECT node FROM readings WHERE node IN ('author', 'thief')"
    assert running.rows(query) == []
    assert sealed.ticket.open(author.exchange(sealed.frame)).outcome is Outcome.STORED
    assert running.rows(query) == [("author",)]


def test_a_token_enrols_one_node(running, tmp_path):
    token = running.invite("once").text()
    pqcity("node", "enroll", token, "--dir", tmp_path / "first")
    second = pqcity("node", "enroll", token, "--dir", tmp_path / "second", check=False)
    assert second.returncode == 1 and "Another node has used this token" in second.stderr
    running.deliver(tmp_path / "first", write_page(tmp_path / "page.json", range(3)))
    assert routes(running, "once") == {("X-Wing", "ML-DSA-65", "mqtt", 3)}


def test_a_second_server_in_the_folder_is_refused(running):
    broker = running.broker_pid()
    second = pqcity("server", "run", "--dir", running.folder, check=False)
    assert second.returncode == 1 and "already running" in second.stderr
    assert running.healthy() and running.broker_pid() == broker


@pytest.mark.parametrize("setting", ["http_port", "mqtt_port"])
def test_a_port_in_use_is_named(city, setting):
    need(mosquitto.find(), "Mosquitto")
    with socket.create_server(("127.0.0.1", port := getattr(city, setting))):
        done = pqcity("server", "run", "--dir", city.folder, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and f"{port} (Address already in use)" in line and setting in line


def test_the_server_keeps_accounts_on_a_named_broker(city):
    (port,) = free_ports(1)
    name_broker(city, f'port = {port}\nusername = "{mosquitto.ADMIN}"\npassword = "secret"')
    with closing(start_mosquitto(city.root / "theirs", port, "secret")):
        node = city.start().enrol("pi")
        city.deliver(node, write_page(city.root / "page.json", range(5)))
        assert not Peer.of(node).publish(up_topic("other"), b"frame")
    assert routes(city, "pi") == {("X-Wing", "ML-DSA-65", "mqtt", 5)}
    assert "mosquitto\n" not in [
        Path(f"/proc/{n}/comm").read_text() for n in children(city.server.pid)
    ]


def test_a_named_broker_may_keep_its_own_accounts(city):
    need(installed := mosquitto.find(), "Mosquitto")
    (port,), passwords, settings = free_ports(1), city.root / "passwords", city.root / "conf"
    passwords.write_text("ops:one\nsensor:two\n")
    assert os.spawnlp(os.P_WAIT, "mosquitto_passwd", "mosquitto_passwd", "-U", passwords) == 0
    settings.write_text(f"listener {port} 127.0.0.1\npassword_file {passwords}\nuser root\n")
    name_broker(city, f'port = {port}\nusername = "ops"\npassword = "one"\naccounts = false')
    with closing(Supervised("theirs", [installed.program, "-c", settings], on_line=print)):
        node = city.start().enrol("pi", 'broker = {username = "sensor", password = "two"}')
        city.deliver(node, write_page(city.root / "page.json", range(5)))
    assert routes(city, "pi") == {("X-Wing", "ML-DSA-65", "mqtt", 5)}
    assert Credentials(node).membership.broker.password is None


@pytest.mark.parametrize("text", [None, "not a certificate"])
def test_a_bad_certificate_for_a_named_broker_is_named(city, text):
    name_broker(city, 'certificate = "ca.pem"')
    if text:
        (city.folder / "ca.pem").write_text(text)
    (line,) = pqcity("server", "run", "--dir", city.folder, check=False).stderr.splitlines()
    assert "ca.pem" in line and "`certificate`" in line


def test_without_mosquitto_nodes_use_http_and_outlast_a_restart(city, monkeypatch):
    def start():
        city.server = city.spawn("server", "run", "--dir", city.folder, log="server")
        wait_for(city.healthy)

    monkeypatch.setenv("PQCITY_MOSQUITTO", "absent")
    start()
    feed = Feed(city, "pi").add(30).start()
    delivered([feed])
    city.stop()
    feed.add(30)
    wait_for(lambda: "cannot reach" in city.log("pi"))
    start()
    compare([feed])
    assert routes(city, "pi") == {("X-Wing", "ML-DSA-65", "http", 60)}
    assert "apt install mosquitto" in city.log("server")


def test_a_source_that_fails_or_recovers_is_reported_before_the_next_heartbeat(running):
    def errors():
        return running.rows("SELECT source_errors FROM nodes WHERE node = 'late'")[0][0]

    feed = Feed(running, "late").start()
    assert "Cannot read" in wait_for(errors)
    feed.add(1)
    wait_for(lambda: not errors())
    feed.kill()
