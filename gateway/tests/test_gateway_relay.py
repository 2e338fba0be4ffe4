"""What the relay lets a sender spend, against a stand-in for the server."""

import os

import pytest
from werkzeug.exceptions import HTTPException

from pqcity_core.protocol.enrolment import Hello
from pqcity_core.protocol.frames import Reason, Type, encode, join
from pqcity_core.protocol.receipt import hint
from pqcity_core.transport.http import Unreachable
from pqcity_gateway import allowance, relay

ENROLLED = b"enrolled"  # the stand-in accepts frames that hold this


class Uplink:
    def __init__(self):
        self.bytes, self.is_up = 0, True

    def exchange(self, frame):
        self.bytes += len(frame)
        if not self.is_up:
            raise Unreachable("down")
        kind = Type.TERMS if frame.startswith(Type.SYNC.prefix) else Type.RECEIPT
        return kind.prefix if ENROLLED in frame else hint(frame, Reason.UNKNOWN_NODE)

    def reachable(self):
        return self.is_up


@pytest.fixture
def uplink(monkeypatch):
    one = Uplink()
    monkeypatch.setattr(relay, "HttpClient", lambda _: one)
    return one


def batch(sender=b""):
    return join(Type.MESSAGE, sender, os.urandom(8), bytes(100_000), b"", b"")


def passes(gate, frame, address="10.0.0.2"):
    try:
        return bool(gate.exchange(frame, address))
    except HTTPException:
        return False


def test_what_is_no_frame_costs_nothing(uplink):
    gate = relay.Relay(lambda: "server", 500)
    assert not any(
        passes(gate, junk) for junk in (b"", bytes(9000), batch()[:-1], hint(b"", Reason.BUSY))
    )
    assert uplink.bytes == 0


@pytest.mark.parametrize("replayed", [False, True])
def test_a_sender_of_refused_or_replayed_frames_spends_little_and_stops_no_other(uplink, replayed):
    gate, recorded = relay.Relay(lambda: "server", 500), batch(ENROLLED)
    for _ in range(100):
        passes(gate, recorded if replayed else batch())
    assert uplink.bytes < allowance.BATCH_BYTES + 300_000 and gate.trouble()
    assert all(passes(gate, batch(ENROLLED), "10.0.0.3") for _ in range(200))
    assert passes(gate, join(Type.SYNC, ENROLLED, b"", b""))  # a node at the same address
    assert passes(gate, batch(ENROLLED))


def test_a_recorded_hello_is_a_replay_whatever_its_nonce():
    shared, welcome = allowance.Allowance(500), join(Type.WELCOME, bytes(9000), b"")

    def greets(invite, address):
        hello = join(Type.HELLO, encode(Hello(invite, bytes(32), os.urandom(16))))
        if paid := shared.pay(address, hello, 0):
            shared.settle(address, hello, welcome, paid)
        return bool(paid)

    replays = sum(greets(bytes(32), "10.0.0.2") for _ in range(500))
    assert replays * len(welcome) < allowance.HANDSHAKE_BYTES + 2 * len(welcome)
    assert all(greets(os.urandom(32), "10.0.0.3") for _ in range(500))


def test_many_addresses_share_one_allowance_and_stop_no_known_node(uplink):
    gate = relay.Relay(lambda: "server", 500)
    assert passes(gate, batch(ENROLLED))
    for number in range(allowance.MAX_ADDRESSES + 10):
        passes(gate, batch(), f"fd00::{number}")
    assert uplink.bytes < allowance.STRANGERS_BYTES + 300_000
    assert passes(gate, batch(ENROLLED))


def test_the_daily_total_bounds_all_and_comes_back():
    total = allowance.Allowance(mb_a_day=1)
    assert sum(bool(total.pay(str(n), batch(), 0)) for n in range(30)) == 10
    assert total.pay("a", batch(), allowance.DAY / 2)


def test_an_outage_costs_one_frame_and_no_allowance(uplink, monkeypatch):
    monkeypatch.setattr(relay, "PROBE_SECONDS", 0)
    gate, uplink.is_up = relay.Relay(lambda: "server", 500), False
    assert not any(passes(gate, batch(ENROLLED)) for _ in range(100))
    assert uplink.bytes == len(batch(ENROLLED))
    uplink.is_up = True
    assert passes(gate, batch(ENROLLED)) and not gate.trouble()
