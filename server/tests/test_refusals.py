"""Frames that must store nothing. Each case names the check at which it fails."""

import gc
import os
import random
import weakref
from hashlib import sha512

import pytest
import zstandard
from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, Codec
from pqcity_core.protocol.enrolment import Applicant
from pqcity_core.protocol.frames import Reason, Type, encode, join
from pqcity_core.protocol.keys import Purpose, SecretKey, Signer
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.protocol.receipt import Outcome, hinted_reason
from pqcity_node.upkeep.enrol import enrol
from pqcity_server.control import registry
from pqcity_server.listen import http, inbox
from pqcity_server.listen.inbox import Arrival, Inbox
from support.simulator import reading


def stranger():
    return Signer(SecretKey.generate(crypto.signature("ML-DSA-65")))


def signed_again(frame, signer, **changes):
    parts = message.read_message(frame)
    header = encode(structs.replace(parts.claim, **changes))
    inner = sha512(parts.capsule + parts.ciphertext).digest()
    signature = signer.sign(Purpose.MESSAGE, message.signed_hash(header, inner))
    return join(Type.MESSAGE, header, parts.capsule, parts.ciphertext, signature, parts.trailer)


def impostor(node, other):
    """Seals properly, to the server's public key, and names the node's signing key."""
    signer = stranger()
    signer.id = node.session.suite.signer.id
    return message.seal(node.batch(reading(1)), node.session.suite._replace(signer=signer)).frame


def stolen(node, other):
    theirs = other.session.suite.signer
    frame = signed_again(
        node.seal(reading(1)).frame, theirs, node="other", signing_key=theirs.id, flags=0
    )
    return join(Type.MESSAGE, *message.read_message(frame)[2:-1], b"")


def claiming(**changes):
    return lambda node, _: signed_again(
        node.seal(reading(1)).frame, node.session.suite.signer, **changes
    )


CASES = {
    "empty": (lambda *_: b"", Reason.MALFORMED),
    "a later version": (lambda *_: b"\x02\x07", Reason.UNKNOWN_VERSION),
    "a receipt": (lambda *_: Type.RECEIPT.prefix + bytes(30), Reason.MALFORMED),
    "oversize": (lambda *_: Type.MESSAGE.prefix + bytes(MAX_FRAME_BYTES), Reason.OVERSIZE),
    "cut": (lambda node, _: node.seal(reading(1)).frame[:-1], Reason.MALFORMED),
    "unknown node": (claiming(node="nobody"), Reason.UNKNOWN_NODE),
    "another node's name": (claiming(node="other"), Reason.UNKNOWN_SIGNER),
    "another server": (claiming(root=bytes(16)), Reason.UNKNOWN_ROOT),
    "unknown KEM key": (claiming(kem_key=bytes(16)), Reason.UNKNOWN_KEM_KEY),
    "unknown cipher": (claiming(cipher="ML-DSA-65"), Reason.NOT_ALLOWED),
    "forged": (impostor, Reason.BAD_SIGNATURE),
    "re-signed by another node": (stolen, Reason.BAD_CIPHERTEXT),
    "unknown channel": (lambda *_: Type.COMPACT.prefix + bytes(60), Reason.UNKNOWN_CHANNEL),
    "version 1 channel": (lambda *_: b"\1\x08" + bytes(60), Reason.UNKNOWN_VERSION),
}


@pytest.mark.parametrize("case", CASES)
def test_refused(server, case):
    make, reason = CASES[case]
    node, other = server.enrol("pi"), server.enrol("other")
    node.settle(), other.settle()
    assert hinted_reason(server.exchange(make(node, other))) is reason
    assert server.count("timings") == 0
    assert server.refusals() == {reason: 1}


@pytest.mark.parametrize("mode", ["message", "channel"])
def test_no_byte_of_a_frame_can_change(server, mode):
    node, rng = server.enrol("pi", mode=mode), random.Random(1)
    node.capture(reading(1))
    node.settle()
    node.capture(reading(2))
    (frame,) = node.poll()
    places = {*range(min(len(frame), 200)), *range(len(frame))[-90:], *range(0, len(frame), 37)}
    altered = [
        frame[:at] + bytes([frame[at] ^ 1 << rng.randrange(8)]) + frame[at + 1 :] for at in places
    ]
    answers = server.handle(altered + [frame[:at] for at in places])
    assert all(hinted_reason(answer) not in (None, Reason.BUSY) for answer in answers)
    assert server.count() == 1
    node.receive(server.exchange(frame))
    assert server.count() == 2


def test_a_frame_on_another_nodes_topic_is_refused(server):
    frame = server.enrol("pi").seal(reading(1)).frame
    assert hinted_reason(server.handle([frame], topic_node="other")[0]) is Reason.WRONG_TOPIC


class Bomb(Codec):
    def compress(self, plain):
        return zstandard.compress(bytes(50_000_000))


class Swap(Codec):
    def compress(self, plain):
        return super().compress(encode(Batch("test", 1, 1, bytes(16), [reading(2)])))


@pytest.mark.parametrize("codec", [Bomb(), Swap()], ids=["bomb", "not the signed root"])
def test_an_unsound_batch_is_rejected_and_quarantined(server, codec):
    node = server.enrol("pi")
    node.settle()
    suite = node.session.suite
    node.session.suite = suite._replace(codec=codec)
    node.capture(reading(1))
    node.drain()
    assert (server.count(), server.refusals()) == (0, {"bad-batch": 1})
    assert node.outbox.summary().quarantined == 1
    node.session.suite = suite
    node.outbox.release()
    node.drain()
    assert server.count() == 1


def test_an_epoch_from_the_future_is_rejected(server):
    node = server.enrol("pi")
    batch = structs.replace(node.batch(reading(1)), epoch=2**53)
    sealed = message.seal(batch, node.session.suite)
    assert sealed.ticket.open(server.exchange(sealed.frame)).outcome is Outcome.REJECTED


def test_replayed_and_forged_syncs_change_nothing_for_the_node(server):
    node = server.enrol("pi")
    sync = node.settle()[0]
    before = server.db.rows("SELECT * FROM node")
    server.handle([sync] * 150 + [sync[:40] + bytes([sync[40] ^ 1]) + sync[41:]] * 150)
    assert server.db.rows("SELECT * FROM node") == before
    assert server.refusals() == {"replayed-sync": 150, "bad-signature": 150}
    node.restart()
    node.capture(reading(1))
    assert len(node.settle()) == 4
    assert server.count() == 1


def test_unknown_senders_share_one_row_and_hints_are_rationed(server):
    node = server.enrol("pi")
    server.handle([claiming(node=f"n{n}")(node, None) for n in range(20)])
    assert len(server.handle([b"junk"] * 500, topic_node="pi")) < 50
    server.upkeep()
    assert server.db.rows("SELECT node, reason, suspicious, count FROM refusals ORDER BY 1") == [
        ("(unknown)", "unknown-node", 1, 20),
        ("pi", "unknown-version", 0, 500),
    ]


@pytest.mark.parametrize("broken", [False, True], ids=["refused", "the server is at fault"])
def test_frames_that_fail_leave_memory_once_answered(server, monkeypatch, request, broken):
    def policy():
        raise OSError("unreadable")

    node, answers = server.enrol("pi"), []
    node.settle()
    frames = [b"junk", join(Type.MESSAGE, *[b"\xc1"] * 5), impostor(node, None)]
    if broken:
        monkeypatch.setattr(server.authority, "policy", policy)
    gc.disable()  # a running server seldom collects
    request.addfinalizer(gc.enable)
    arrivals = [Arrival(frame, "http", lambda a, _: answers.append(a)) for frame in frames]
    held = weakref.WeakSet(arrival.reply for arrival in arrivals)
    server.ingest.writer.write(server.ingest.open(iter(arrivals)))
    assert len(answers) == len(held) == 3
    arrivals.clear()
    assert not held


def test_a_token_works_for_one_key_however_often_that_retries(server, tmp_path):
    def lossy(frame):
        answer = server.exchange(frame)
        if frame.startswith(Type.ENROL.prefix):
            raise PqcityError("lost")
        return answer

    (token,) = registry.invite(server.folder, ["pi"])
    with pytest.raises(PqcityError, match="lost"):
        enrol(tmp_path / "a", token, lossy)
    before = list(server.authority.ledger.events)
    with pytest.raises(PqcityError, match="Another node has used this token"):
        enrol(tmp_path / "b", token, server.exchange)
    assert enrol(tmp_path / "a", token, server.exchange).node == "pi"
    assert list(server.authority.ledger.events) == before


def test_knowing_the_stored_hash_does_not_spend_an_invite(server):
    (token,) = registry.invite(server.folder, ["pi"])
    thief = Applicant(token, lambda _: stranger())
    thief._token = structs.replace(token, secret=os.urandom(32))
    answer = server.exchange(thief.enrol(server.exchange(thief.hello())))
    assert (hinted_reason(answer), server.count("nodes")) == (Reason.UNKNOWN_TOKEN, 0)


def test_a_token_expires(server, tmp_path):
    (token,) = registry.invite(server.folder, ["pi"], hours=-1)
    with pytest.raises(PqcityError, match="expired"):
        enrol(tmp_path / "a", token, server.exchange)


def test_a_node_gives_its_secret_to_no_other_server(server, tmp_path):
    (token,) = registry.invite(server.folder, ["pi"])
    honest, sent = Applicant(token, lambda _: stranger()).hello(), []
    for wrong in (
        token,
        structs.replace(token, root=bytes(32)),
    ):  # a replayed welcome; a false root
        with pytest.raises(PqcityError, match="did not prove"):
            enrol(tmp_path / "a", wrong, lambda f: sent.append(f) or server.exchange(honest))
    assert [frame[:2] for frame in sent] == [Type.HELLO.prefix] * 2


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"\x09\x01", 400),
        (bytes(MAX_FRAME_BYTES + 9), 413),
        (Type.COMPACT.prefix + bytes(50), 403),
    ],
    ids=range(4),
)
def test_http_answers_a_bad_frame_with_a_hint(server, body, status):
    class AtOnce:
        def put(self, sender, arrival):
            server.ingest.writer.write(server.ingest.open(iter([arrival])))
            return True

    answer = http.frames_app(AtOnce(), str).test_client().post("/v1/frames", data=body)
    assert answer.status_code == status
    assert hinted_reason(answer.data)


def test_a_flooding_sender_waits_its_turn_and_is_bounded():
    box = Inbox()
    taken = sum(box.put("loud", Arrival(bytes(9000), "mqtt", print, "loud")) for _ in range(1000))
    assert box.put("quiet", Arrival(b"", "mqtt", print, "quiet"))
    assert taken * 9000 <= inbox.SENDER_BYTES
    assert box.dropped() == {"loud": 1000 - taken}
    assert [each.topic_node for each in box.take(600)].index("quiet") == inbox.TURN_BYTES // 10_000


def test_frames_that_come_together_are_bounded_alike_and_keep_their_order():
    box, arrivals = Inbox(), [Arrival(b"%09000d" % n, "mqtt", print, "loud") for n in range(1000)]
    assert not box.put("loud", *arrivals)
    taken = [each for group in iter(lambda: box.take(0), []) for each in group]
    assert taken == arrivals[: 1 + inbox.SENDER_BYTES // 10_000]
    assert box.dropped() == {"loud": 1000 - len(taken)}
