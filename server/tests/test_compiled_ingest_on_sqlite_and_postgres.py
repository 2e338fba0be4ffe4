"""The compiled core gives the rows, sums, receipts and refusals that the reference gives."""

import json
import random

import pytest
from msgspec import structs

from pqcity_bench import workload
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.compact import CompactChannel, Context, Form, derive_seed
from pqcity_core.protocol.frames import Reason, Type, encode, join, split
from pqcity_core.protocol.limits import MAX_COUNT
from pqcity_core.protocol.receipt import Outcome, hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.evidence.audit import Audit
from pqcity_server.ingest.runs import open_runs
from pqcity_server.listen.inbox import Arrival
from pqcity_server.store import readings
from support.both_ways import assert_alike
from support.compiled import needs_core

pytestmark = needs_core
SEED_KEY = b"key"
ODD = [
    b'{"@iot.id":%d,"phenomenonTime":"2026-03-01T08:00:00","result":[1]}',
    b'{"@iot.id":%d,"phenomenonTime":"2026-03-01T08:00:00Z","result":-9999}',
    b'{"@iot.id":%d,"phenomenonTime":"1960-03-01T08:00:00Z","result":"1e200","a":"\\/"}',
    b"\x01 not JSON %d",
    b"\xff not text %d",
]


class Channel:
    """A node's end, which seals whatever it is given."""

    def __init__(self, server, name, **settings):
        self.node, self.sequence = server.enrol(name, **settings), 1
        self.node.settle()
        self.suite = suite = self.node.session.suite
        described = Record(Kind.SERIES, "7", b'{"no_data":-9999}')
        opener = message.seal(self.batch(described), suite, message.OPENS_COMPACT, SEED_KEY)
        server.exchange(opener.frame)
        self.channel = CompactChannel(opener.keys, suite.cipher, "zstd", SEED_KEY)
        self.context = self.define(server, self.batch(usual(0)))

    def define(self, server, batch):
        frame, counter = self.channel.seal(bytes([Form.CONTEXT]) + self.channel.pack(batch)[1:])
        server.exchange(frame)
        return Context(counter, batch, "zstd")

    def batch(self, *records):
        self.sequence += 1
        seed = derive_seed(SEED_KEY, self.sequence)
        return Batch("test", self.suite.epoch, self.sequence, seed, list(records))

    def seal(self, payload):
        return self.channel.seal(payload)[0]

    def single(self, record, context=None):
        return self.seal(self.channel.pack_against(self.batch(record), context or self.context))


def usual(index, series="7"):
    return Record(Kind.READING, series, workload.observation(index))


def any_reading(chance):
    index = chance.randrange(60)  # few, so that some repeat or correct others
    if chance.random() < 0.2:
        return Record(Kind.READING, "7", chance.choice(ODD) % index)
    body = workload.observation(index).replace(b"T21", b"T2%d" % chance.choice([1, 1, 1, 2]))
    return Record(Kind.READING, chance.choice("778"), body)


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at:][1:]


def any_frame(chance, end):
    kind = chance.randrange(10)
    if kind in (0, 3, 4):
        batch = end.batch(*(any_reading(chance) for _ in range(chance.choice([1, 3, 20]))))
        if kind == 0:
            return message.seal(batch, end.suite).frame
        batch = structs.replace(batch, seed=chance.choice([batch.seed, bytes(16)]))
        packed = chance.choice(
            [end.channel.pack(batch), end.channel.pack_against(batch, end.context)]
        )
        return end.seal(packed if kind == 3 else flipped(packed, chance.randrange(1, len(packed))))
    if kind == 1:  # numbers that no honest node would send
        numbers = [0, 1, -1, 5, 255, -(10**7), 2**53, 2**63 - 1, 2**63, -(2**63), None, 1.0]
        end.sequence += 1
        mask = chance.choice([0, 1, 2, 6, -1, 2**62, 2**63])
        later = chance.choice([end.sequence, end.sequence, -9, MAX_COUNT])
        differences = chance.choices(numbers, k=chance.choice([0, 1, 1, 2]))
        payload = encode([chance.choice([0, 0, 0, 9, -1, 2**16]), later, mask, *differences])
        return end.seal(payload + chance.choice([b"", b"", b"\0"]))
    frame = end.single(any_reading(chance))
    if kind == 2:
        at = chance.randrange(len(frame))
        changed = flipped(frame, at, chance.randrange(8))
        return chance.choice([changed, frame[:at], frame + b"\0", end.seal(b"")])
    return frame


@pytest.mark.parametrize("cipher", ["AES-256-GCM", "ChaCha20-Poly1305"])
def test_any_group_of_frames_fares_alike(server, cipher):
    chance, sent, taken = random.Random(cipher), [], 0
    ends = [Channel(server, name, cipher=cipher) for name in ("pi", "other")]
    for size in (1, 5, 100, 30, 100, 30):
        frames = [any_frame(chance, chance.choice(ends)) for _ in range(size)]
        frames += chance.sample(sent + frames, size // 5)
        taken += assert_alike(server, frames, topic := chance.choice(["pi", None, None]))
        server.handle(frames, topic)
        sent += frames
    assert taken > 100 and not list(Audit(server.folder).findings())
    assert server.refusals().keys() >= {"bad-batch", "bad-ciphertext", "duplicate"}


def test_a_backlog_of_single_readings_is_summed_and_timed_by_the_core(server):
    end = Channel(server, "pi")
    frames = [end.single(usual(index)) for index in range(1, 100)]
    missing = end.define(server, end.batch(Record(Kind.READING, "7", ODD[1] % 1)))
    frames.append(end.single(Record(Kind.READING, "7", ODD[1] % 2), missing))
    assert assert_alike(server, frames, "pi") == 100
    (answer,) = server.handle(frames, "pi")
    receipt, counters = end.channel.open_receipt(answer)
    assert receipt.outcome is Outcome.STORED and len(set(counters)) == 100
    assert server.db.row("SELECT sum(readings), sum(numbers) FROM hourly") == (102, 100)
    timed = "SELECT server_cipher_backend FROM timings WHERE mode = 'channel' AND decrypt_ns > 0"
    assert server.db.rows(timed) == [("native",)] * 4


def opened_by_the_core(server, frames):
    arrivals = [Arrival(frame, "http", print) for frame in frames]
    taken = open_runs(arrivals, server.ingest.known, server.authority.policy(), (), 10**9)
    return sum(len(run.arrivals) for run in taken.runs)


@pytest.mark.parametrize(
    ("kem", "signature", "backends", "by_the_core"),
    [
        ("X-Wing", "ML-DSA-65", "", 4),
        ("ML-KEM-1024", "Falcon-512", "", 4),
        ("X-Wing", "ML-DSA-65", '"AES-256-GCM" = "cryptography"', 0),
        ("ML-KEM-768", "ML-DSA-65", '"ML-DSA-65" = "cryptography"', 3),
        ("ML-KEM-768", "ML-DSA-65", '"ML-KEM-768" = "cryptography"', 3),
    ],
)
def test_the_core_opens_every_form_but_with_no_other_back_ends_keys(
    server, kem, signature, backends, by_the_core
):
    server.configure(f'allow = ["standard", "{signature}"]\nbackends = {{ {backends} }}\n')
    server.restart()
    end = Channel(server, "pi", kem=kem, signature=signature)
    frames = [
        message.seal(end.batch(usual(1), usual(2)), end.suite).frame,
        end.single(usual(3)),
        end.seal(end.channel.pack(end.batch(usual(4)))),
        end.seal(end.channel.pack_against(end.batch(usual(5), usual(6)), end.context)),
    ]
    assert opened_by_the_core(server, frames) == by_the_core
    assert assert_alike(server, frames) == 4  # it splits those that the reference has opened


def test_the_core_takes_no_message_that_fails_a_check(server):
    end, other = Channel(server, "pi"), Channel(server, "other")
    batch, suite = end.batch(usual(1), usual(2)), end.suite
    frame, packed = message.seal(batch, suite).frame, suite.codec.compress(encode(batch))
    parts = split(frame, Type.MESSAGE, 5)

    def holding(*fields):
        return message.seal(batch, suite, packed=suite.codec.compress(encode(fields))).frame

    fields = structs.astuple(batch)
    unsound = [
        *(join(Type.MESSAGE, *parts[:n], flipped(parts[n], -3), *parts[n + 1 :]) for n in range(5)),
        frame + b"\0",
        message.seal(batch, suite._replace(signer=other.suite.signer)).frame,
        message.seal(batch, suite._replace(root=bytes(16))).frame,
        message.seal(batch, suite, packed=packed[:-1]).frame,
        message.seal(structs.replace(batch, epoch=2 * batch.epoch), suite).frame,
        message.seal(structs.replace(batch, source="a\0"), suite).frame,
        message.seal(structs.replace(batch, sequence=MAX_COUNT + 1), suite).frame,
        message.seal(structs.replace(batch, seed=bytes(15)), suite).frame,
        message.seal(end.batch(usual(1, "x" * 501)), suite).frame,
        message.seal(end.batch(Record(Kind.READING, "", b" " * 1_000_001)), suite).frame,
        message.seal(end.batch(*[Record(Kind.READING, "", b" " * 800_000)] * 2), suite).frame,
        message.seal(end.batch(*[Record(Kind.READING, "", b"1")] * 10_001), suite).frame,
        holding(*fields[:4], batch.records[:1]),
        holding(*fields[:4], batch.records[::-1]),
    ]
    assert opened_by_the_core(server, [holding(*fields), *unsound]) == 1
    assert assert_alike(server, unsound) == assert_alike(server, [frame], "other") == 0
    server.handle(unsound)
    assert server.count() == 1 + 1


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"active": {}}, Reason.REVOKED),
        ({"kem_keys": ()}, Reason.UNKNOWN_KEM_KEY),
        ({"accepts": {}, "accepts_from": lambda _: {}}, Reason.NOT_ALLOWED),
        ({"now": 1e9}, None),  # by which the context's epoch is from the future
    ],
)
def test_the_core_opens_nothing_that_the_policy_bars(server, monkeypatch, changed, reason):
    end = Channel(server, "pi")
    ahead = structs.replace(end.batch(usual(1)), epoch=end.suite.epoch + 86_000_000 + 800_000)
    server.clocks.error = 3600
    context = end.define(server, ahead)
    signed = message.seal(structs.replace(end.batch(usual(4)), epoch=ahead.epoch), end.suite).frame
    assert assert_alike(server, [end.single(usual(2), context), signed]) == 2
    policy = server.authority.policy()
    policy = policy._replace(**{key: v for key, v in changed.items() if key in policy._fields})
    monkeypatch.setattr(server.authority, "policy", lambda: policy)
    assert assert_alike(server, [frame := end.single(usual(3), context), signed]) == 0
    assert hinted_reason(server.exchange(frame)) is reason
    assert server.count() == 2


@pytest.mark.parametrize("opened_before", [False, True])
def test_an_erasure_bars_what_the_core_would_have_stored(server, opened_before):
    end, answers = Channel(server, "pi"), []
    arrival = Arrival(end.single(usual(1)), "http", lambda answer, _: answers.append(answer))
    opened = server.ingest.open([arrival])
    server.erase("pi")
    server.ingest.writer.write(opened if opened_before else server.ingest.open([arrival]))
    assert server.count() == 0 and hinted_reason(answers[0])


def test_one_batch_that_cannot_be_stored_holds_up_no_other_of_its_channel(server, monkeypatch):
    end, store = Channel(server, "pi"), readings.store

    def failing(db, rows, *rest):
        if str(json.loads(workload.observation(2))["@iot.id"]) in rows.readings[0]:
            raise RuntimeError
        store(db, rows, *rest)

    monkeypatch.setattr(readings, "store", failing)
    answers = server.handle([end.single(usual(index)) for index in (1, 2, 3)])
    assert [hinted_reason(each) for each in answers] == [None, Reason.BUSY, None]
    assert server.count() == 3


def test_small_frames_that_unpack_to_megabytes_are_opened_a_few_at_a_time(server):
    end = Channel(server, "pi")
    frames = [end.single(Record(Kind.READING, "7", b" " * 600_000)) for _ in range(8)]
    assert max(map(len, frames)) < 200
    groups = server.ingest.open_groups([Arrival(frame, "http", print) for frame in frames])
    assert [sum(len(run.arrivals) for run in group) for group in groups] == [2] * 4


def test_a_series_with_a_nul_is_rejected_however_it_comes(server):
    end = Channel(server, "pi")
    batch = end.batch(usual(1), usual(2, "a\0b"))
    sealed = message.seal(batch, end.suite)
    receipts = [sealed.ticket.open(server.exchange(sealed.frame))]
    for payload in (end.channel.pack(batch), end.channel.pack_against(batch, end.context)):
        receipts.append(end.channel.open_receipt(server.exchange(end.seal(payload)))[0])
    assert [each.outcome for each in receipts] == [Outcome.REJECTED] * 3
