"""A stolen card's small frames cost the server little, and its replacement nothing."""

import gc
import os

import pytest

from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.checkpoint import Checkpoint
from pqcity_core.protocol.compact import CompactChannel, Context, Form
from pqcity_core.protocol.frames import Reason, Refused, Type, encode
from pqcity_core.protocol.limits import MAX_CONTEXTS
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.sync import read_sync, seal_sync
from pqcity_node.uplink.probe import Question
from pqcity_server.evidence.audit import Audit
from support.simulator import reading


def open_channel(server, node):
    suite = node.session.suite
    opener = message.seal(node.batch(reading(0)), suite, message.OPENS_COMPACT, b"key")
    server.exchange(opener.frame)
    return CompactChannel(opener.keys, suite.cipher, "zstd", b"key")


def checkpoint_of_many(server, node):
    node.settle()
    channel = open_channel(server, node)
    batches = [node.batch(reading(n), sequence=n) for n in range(2, 502)]
    server.handle([channel.seal(channel.pack(batch))[0] for batch in batches])
    body = encode(Checkpoint.over([batch.id() for batch in batches], None))
    return Record(Kind.CHAINED_CHECKPOINT, "", body)


def signed(node, *records):
    batch = Batch("", node.session.suite.epoch, 999, os.urandom(16), list(records))
    return message.seal(batch, node.session.suite).frame


def test_a_batch_holds_one_checkpoint(server):
    node = server.enrol("pi")
    server.exchange(signed(node, *[checkpoint_of_many(server, node)] * 50))
    assert server.count("checkpoint") == 1 and not list(Audit(server.folder).findings())


def test_a_checkpoints_list_of_batches_counts_against_the_quota(server):
    node = server.enrol("pi")
    record = checkpoint_of_many(server, node)
    server.configure("node_gb_a_day = 0.00005")
    answers = [server.exchange(signed(node, record)) for _ in range(20)]
    assert hinted_reason(answers[-1]) is Reason.OVER_QUOTA
    assert server.db.value("SELECT sum(length(members)) FROM checkpoint") < 100_000


def test_one_node_keeps_few_contexts_in_memory(server):
    node = server.enrol("pi")
    node.settle()
    batch = node.batch(reading(1))
    for channel in [open_channel(server, node) for _ in range(3)]:
        payload = bytes([Form.CONTEXT]) + channel.pack(batch)[1:]
        server.handle([channel.seal(payload)[0] for _ in range(MAX_CONTEXTS // 2)])
        server.handle([channel.seal(encode([n, 1, 0]))[0] for n in range(MAX_CONTEXTS // 2)])
    held = [o for o in gc.get_objects() if type(o) is Context and o.epoch == batch.epoch]
    assert 0 < len(held) <= MAX_CONTEXTS


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_replaced_card_cannot_pass_its_refusal_on(server, tmp_path, protocol):
    old, new = server.enrol("pi"), server.enrol("pi", tmp_path / "new", replace=True)

    def refusal_with_the_nonce_of(frame):
        sync, identity = read_sync(frame).claim, old.credentials.identity
        sync.signing_key, sync.protocol = identity.public, protocol
        return server.exchange(seal_sync(sync, identity, identity))

    new.receive(refusal_with_the_nonce_of(*new.poll()))
    assert new.session.refusal is None and not new.credentials.membership.revoked
    question = Question(new.credentials)
    with pytest.raises(Refused, match="replayed-sync"):
        question.terms(refusal_with_the_nonce_of(question.frame()))
    old.step()
    assert old.credentials.membership.revoked


def test_an_old_channel_that_is_replayed_shows_no_life(server):
    node = server.enrol("pi", mode=None)
    node.capture(reading(1))
    opener = next(frame for frame in node.settle() if frame[1] == Type.MESSAGE)
    sign, _ = node.session.channel.seal(b"")
    for id in (2, 3):
        node.restart()
        node.capture(reading(id))
        node.settle()
    server.run_for(7200)
    seen = server.db.value("SELECT last_seen FROM nodes")
    server.exchange(opener)
    assert hinted_reason(server.exchange(sign)) is None
    assert server.db.value("SELECT last_seen FROM nodes") == seen
