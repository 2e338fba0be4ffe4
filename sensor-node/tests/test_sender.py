from importlib.util import find_spec

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import SOUND
from pqcity_core.protocol.frames import Reason, Type
from pqcity_core.protocol.receipt import Outcome, Receipt, Ticket, hint
from pqcity_core.protocol.records import Kind, Record
from support.simulator import reading


def kinds(frames):
    return [Type(frame[1]).name for frame in frames]


def test_nothing_is_sealed_before_a_sync(server):
    node = server.enrol("pi")
    node.capture(reading(1))
    assert kinds(node.poll()) == ["SYNC"]
    assert node.poll() == []


def test_old_terms_do_not_answer_a_new_sync(server):
    node = server.enrol("pi")
    _, terms = node.settle()
    node.restart()
    node.poll()
    node.receive(terms)
    assert node.session.suite is None


def test_altered_terms_are_passed_over(server):
    node = server.enrol("pi")
    terms = server.exchange(*node.poll())
    node.receive(terms.replace(b"ML-KEM-768", b"ML-KEM-769"))
    assert node.session.suite is None
    node.receive(terms)
    assert node.session.suite


def test_only_an_authentic_receipt_lets_go(server):
    node = server.enrol("pi")
    node.settle()
    node.capture(reading(1))
    (frame,) = node.poll()
    real = server.exchange(frame)
    forged = [Ticket.of(bytes(32), frame).seal(Receipt(outcome)) for outcome in Outcome]
    forged += [real[:at] + bytes([real[at] ^ 3]) + real[at + 1 :] for at in range(len(real))]
    for answer in [*forged, *(real[:at] for at in range(len(real))), hint(frame, Reason.REVOKED)]:
        node.receive(answer)
    node.poll()
    assert node.outbox.backlog() == 1
    node.receive(real)
    node.poll()
    assert node.outbox.backlog() == 0


def test_hints_cause_few_syncs_and_hold_up_nothing(server):
    node, syncs = server.enrol("pi", batch_size=1), 0
    node.settle()
    for id in range(40):
        node.capture(reading(id))
        for frame in node.poll():
            node.receive(hint(frame, Reason.UNKNOWN_KEM_KEY))
            node.receive(server.exchange(frame))
        syncs += kinds(node.settle()).count("TERMS")
    assert (server.count(), syncs) == (40, 5)


def test_batches_leave_by_size_and_wait_for_the_interval(server):
    node = server.enrol("pi", batch_size=3, flush_interval=3600)
    for id in range(7):
        node.capture(reading(id))
    node.settle()
    assert server.count() == 6
    node.outbox.config.flush_interval = 0
    node.settle()
    assert server.db.rows("SELECT readings FROM timings WHERE readings > 0 ORDER BY time") == [
        (3,),
        (3,),
        (1,),
    ]


def test_a_batchs_members_are_fixed_before_its_first_sending(server):
    node = server.enrol("pi")
    node.settle()
    node.capture(reading(1))
    server.handle(node.poll())
    node.capture(reading(2))
    node.drain()
    assert server.count("versions") == 2


def test_retries_back_off(server):
    node, sent = server.enrol("pi"), 0
    node.settle()
    node.capture(*map(reading, range(5000)))
    for node.now in range(3600):
        sent += len(node.poll())
    assert 10 < sent < 60


@pytest.mark.parametrize(
    "settings",
    [
        {"kem": "Classic-McEliece-348864f", "signature": "Falcon-512"},
        {"kem": "HQC-128", "signature": "SLH-DSA-SHA2-128f", "compression": "none"},
        {"cipher": "ChaCha20-Poly1305", "mode": "channel"},
        {"kem": "ML-KEM-768", "backends": {"ml-kem-768": "pqclean", "aes256gcm": "pycryptodome"}},
    ],
    ids=lambda settings: "+".join(map(str, settings.values())),
)
def test_other_suites_deliver(server, settings):
    if "kem" in settings and not find_spec("pqcrypto"):
        pytest.skip("pqcrypto has no wheel here")
    node = server.enrol("pi", batch_size=1, **settings)
    node.capture(reading(1), reading(2))
    node.drain()
    assert server.count() == 2
    for column in settings.keys() & {"kem", "signature", "cipher"}:
        assert server.db.rows(f"SELECT DISTINCT {column} FROM timings") == [(settings[column],)]
    if "backends" in settings:
        used = server.db.rows("SELECT DISTINCT node_kem_backend, node_cipher_backend FROM timings")
        assert used == [("pqclean", "pycryptodome")]


def test_a_full_window_leaves_in_bursts_and_a_crash_among_its_receipts_loses_nothing(server):
    node = server.enrol("pi", batch_size=1)
    node.settle()
    node.sender.pace.window = 20
    node.capture(*map(reading, range(30)))
    bursts = [node.poll() for _ in range(4)]
    assert list(map(len, bursts)) == [8, 8, 4, 0]
    for frame in bursts[0]:
        node.receive(server.exchange(frame))
    assert len(node.poll()) == 8
    assert node.outbox.backlog() == 30  # the commit waits for the other receipts
    node.restart()
    node.drain()
    assert (node.outbox.backlog(), server.count("versions")) == (0, 30)


def test_a_broker_that_drops_the_connection_at_each_frame_draws_few_syncs(server):
    node, sent = server.enrol("pi"), []
    for quarter in range(4 * 86_400 // 24):
        node.now = quarter / 4
        if frames := node.poll():
            sent += [(node.now, len(frame)) for frame in frames]
            node.sender.reconnected()
    assert sum(when < 30 for when, _ in sent) <= 8
    assert sum(size for _, size in sent) < 250_000  # in an hour
    node.now += 400
    node.drain()


def test_the_bytes_that_go_unanswered_are_capped(server):
    node, sent = server.enrol("pi", batch_size=1, compression="none"), 0
    node.settle()
    node.capture(Record(Kind.READING, "1", bytes(900_000)))
    for node.now in range(0, 86_400, 20):
        for frame in node.poll():
            sent += len(frame)
            if len(frame) < 100_000:  # the broker passes all else
                node.receive(server.exchange(frame))
    assert 4e6 < sent < 15e6


def test_a_batch_that_cannot_get_through_holds_up_no_other(server):
    node = server.enrol("pi", batch_size=1, compression="none")
    node.settle()
    node.capture(Record(Kind.READING, "1", b" " * 100_000), *map(reading, range(3)))
    for node.now in range(0, 600, 5):
        for frame in node.poll():
            if len(frame) < 50_000:
                node.receive(server.exchange(frame))
    assert (server.count(), node.outbox.backlog()) == (3, 1)


@pytest.mark.parametrize(
    ("allow", "used"),
    [
        (SOUND, ("X-Wing", "ML-DSA-65")),
        (("ML-KEM-1024", "ML-DSA-87"), ("ML-KEM-1024", "ML-DSA-87")),
        ((*SOUND, "X25519", "Ed25519"), ("X25519", "Ed25519")),
    ],
)
def test_no_default_takes_a_node_below_its_floor(server, allow, used):
    server.configure(
        'kem = "X25519"\nsignature = "Ed25519"\n'
        'allow = ["standard", "candidate", "X25519", "Ed25519"]'
    )
    node = server.enrol("pi", allow=allow)
    node.capture(reading(1))
    node.drain()
    assert server.db.rows("SELECT DISTINCT kem, signature FROM timings") == [used]
    assert bool(node.session.below_floor) == (used[0] != "X25519")


def test_no_server_takes_a_node_below_its_floor_at_enrolment(server, monkeypatch):
    monkeypatch.setattr(server.authority.config, "enrolment_kem", "X25519")
    with pytest.raises(PqcityError, match="enrols nodes with X25519"):
        server.enrol("pi")
