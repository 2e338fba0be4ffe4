import pytest

from pqcity_core.protocol.frames import Reason, Type
from pqcity_core.protocol.limits import CHANNEL_SECONDS
from pqcity_core.protocol.receipt import Outcome, Receipt, Ticket, hint
from pqcity_node import sender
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
        syncs += kinds(node.settle()).count("SYNC")
    assert (server.count(), syncs) == (40, 5)


def test_batches_leave_by_size_and_wait_for_the_interval(server):
    node = server.enrol("pi", batch_size=3, flush_interval=3600)
    for id in range(7):
        node.capture(reading(id))
    node.settle()
    assert server.count() == 6
    node.outbox.config.flush_interval = 0
    node.settle()
    assert server.db.rows("SELECT readings FROM timings ORDER BY time") == [(3,), (3,), (1,)]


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
    node = server.enrol("pi", batch_size=1, **settings)
    node.capture(reading(1), reading(2))
    node.drain()
    assert server.count() == 2
    for column in settings.keys() & {"kem", "signature", "cipher"}:
        assert server.db.rows(f"SELECT DISTINCT {column} FROM timings") == [(settings[column],)]
    if "backends" in settings:
        used = server.db.rows("SELECT DISTINCT node_kem_backend, node_cipher_backend FROM timings")
        assert used == [("pqclean", "pycryptodome")]


def test_a_channel_proves_its_readings_by_checkpoint(server):
    node = server.enrol("pi", mode="channel", batch_size=1, checkpoint_interval=60)
    node.capture(*map(reading, range(4)))
    assert kinds(node.settle()).count("CHANNEL") == 3
    assert server.count("readings WHERE proved = 0") == 3
    row = server.db.row(
        "SELECT encrypt_ns, decrypt_ns, sign_ns FROM timings WHERE mode = 'channel'"
    )
    assert min(row[:2]) > 0
    assert row[2] is None
    node.now += 61
    assert kinds(node.settle()) == ["MESSAGE", "RECEIPT"]
    assert server.count("readings WHERE proved = 1") == 4


def test_a_channel_is_renewed_by_count_and_by_time(server, monkeypatch):
    monkeypatch.setattr(sender, "CHANNEL_RENEWAL_FRAMES", 2)
    node = server.enrol("pi", mode="channel", batch_size=1, checkpoint_interval=1e9)
    node.capture(*map(reading, range(5)))
    node.settle()
    assert server.count("channel") == 2
    node.now += 86_401
    node.settle()
    node.capture(reading(5))
    assert kinds(node.settle())[0] == "MESSAGE"
    assert server.count("channel") == 3


def test_the_server_keeps_a_channel_over_a_restart_and_forgets_an_old_one(server):
    node = server.enrol("pi", mode="channel")
    for id in range(2):
        node.capture(reading(id))
        frames = node.settle()
        server.restart()
    assert kinds(frames) == ["CHANNEL", "RECEIPT"]
    server.db.change("UPDATE channel SET opened = opened - ?", CHANNEL_SECONDS + 1)
    server.restart()
    node.capture(reading(2))
    assert kinds(node.settle()) == ["CHANNEL", "HINT", "SYNC", "TERMS", "MESSAGE", "RECEIPT"]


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
