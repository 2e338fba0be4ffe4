"""The server's side of CoAP, with no socket: each test hands it datagrams."""

import random
import tracemalloc
from itertools import count, islice

import pytest
from aiocoap import Code, ContentFormat, OptionNumber, Type
from hypothesis import given, settings
from hypothesis import strategies as st

from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport import coap, coap_server
from pqcity_core.transport.coap_client import RoundTrip

HERE, ELSEWHERE = ("127.0.0.1", 1000), ("127.0.0.1", 1001)
LARGE = random.Random(0).randbytes(5000)


class Bench:
    """Answers each frame with `answer`, or keeps it waiting while that is None."""

    def __init__(self, answer=b"receipt"):
        self.answer, self.room, self.now, self.ids = answer, True, 0, count()
        self.frames, self.hosts, self.replies, self.sent = [], [], [], []
        self.server = coap_server.CoapServer(self.on_frame)

    def on_frame(self, frame, host, reply):
        if self.room:
            self.frames.append(frame)
            self.hosts.append(host)
            (self.replies.append(reply) if self.answer is None else reply(self.answer))
        return self.room

    def raw(self, datagram, sender=HERE):
        before = len(self.sent)
        self.server.receive(datagram, sender, self.sent.append, self.now)
        assert len(self.sent) <= before + 1
        return self.sent[-1] if len(self.sent) > before else b""

    def post(self, payload=b"", sender=HERE, **fields):
        return coap.decode(self.raw(request(next(self.ids), payload=payload, **fields), sender))

    def block(self, frame, number, **fields):
        payload, block = coap.cut(frame, coap.Block(number, False, 6))
        return self.post(payload, block1=block, **fields)


def request(id, kind=Type.CON, token=b"", **fields):
    return coap.encode(kind, id, token, **{"code": Code.POST, "uri_path": coap.PATH} | fields)


@pytest.mark.parametrize("answer", [bytes(21), b""])
def test_a_small_frame_takes_one_datagram_each_way(answer):
    response = Bench(answer).post(bytes(26))
    assert (response.mtype, response.code, response.payload) == (Type.ACK, Code.CHANGED, answer)


def test_a_repeated_request_is_answered_again_but_handled_once():
    bench = Bench(answer=None)
    assert bench.post(b"frame") is bench.post(b"frame") is None
    bench.replies[0](b"answer")
    assert len(bench.sent) == 1
    assert bench.post(b"frame").payload == b"answer"
    assert bench.frames == [b"frame"]


def test_late_blocks_spoil_neither_their_own_frame_nor_the_next():
    bench, other = Bench(), LARGE[::-1]
    for number in (0, 1, 0, 2, 1, 3):
        assert bench.block(LARGE, number, request_tag=[b"a"]).code == Code.CONTINUE
        bench.block(other, number, request_tag=[b"b"])
    for frame, tag in ((LARGE, b"a"), (other, b"b"), (LARGE, b"a")):
        assert bench.block(frame, 4, request_tag=[tag]).payload == b"receipt"
    assert bench.frames == [LARGE, other]


def test_a_large_answer_waits_for_an_echo_from_that_address():
    bench = Bench(LARGE)
    challenge = bench.post(b"sync")
    assert challenge.code == Code.UNAUTHORIZED
    echo, second = challenge.opt.echo, coap.Block(1, False, 6)
    assert bench.post(b"sync", ELSEWHERE, echo=echo).code == Code.UNAUTHORIZED
    assert bench.post(b"sync", echo=echo).payload == LARGE[:1024]
    assert bench.frames == [b"sync"] * 2  # once for each address
    assert bench.post(b"sync").code == Code.UNAUTHORIZED
    assert bench.post(block2=second).code == Code.UNAUTHORIZED
    for _ in range(2):
        assert bench.post(block2=second, echo=echo).payload == LARGE[1024:2048]
        bench.now += coap_server.ECHO_SECONDS
    assert bench.post(block2=second, echo=echo).code == Code.UNAUTHORIZED


blocks = st.none() | st.tuples(st.integers(0, 2), st.booleans(), st.sampled_from([0, 6, 7]))
requests = st.builds(
    request,
    st.integers(0, 1),
    st.sampled_from(Type),
    st.binary(max_size=8),
    payload=st.sampled_from([b"", b"x", bytes(16), bytes(1024)]),
    block1=blocks,
    block2=blocks,
    size1=st.none() | st.just(MAX_FRAME_BYTES + 1),
    echo=st.none() | st.binary(max_size=8),
)


@settings(max_examples=40)
@given(st.lists(requests | st.binary(max_size=8).map(b"\x40\x02".__add__), max_size=6))
def test_with_no_echo_no_response_is_longer_than_its_request(datagrams):
    bench = Bench(LARGE)
    assert bench.post(b"x", echo=bench.post(b"x").opt.echo).opt.block2.more  # as its owner did
    for datagram in datagrams:
        assert len(bench.raw(datagram)) <= len(datagram)


def test_a_full_inbox_asks_senders_to_confirm_their_address():
    bench = Bench()
    bench.room = False
    echo = bench.post(b"frame").opt.echo
    assert bench.post(b"frame", echo=echo).code == Code.SERVICE_UNAVAILABLE
    bench.room = True
    assert bench.post(b"frame", echo=echo).payload == bench.post(b"another").payload == b"receipt"
    assert bench.hosts == [HERE[0], None]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"uri_path": ["v2", "frames"]}, Code.NOT_FOUND),
        ({"code": Code.GET}, Code.METHOD_NOT_ALLOWED),
        ({"proxy_scheme": "coap"}, Code.BAD_OPTION),
        ({"request_tag": [b""] * 20}, Code.BAD_OPTION),
        ({"payload": bytes(1500)}, Code.REQUEST_ENTITY_TOO_LARGE),
        ({"size1": MAX_FRAME_BYTES + 1}, Code.REQUEST_ENTITY_TOO_LARGE),
        ({"block1": (MAX_FRAME_BYTES // 1024 + 1, False, 6)}, Code.REQUEST_ENTITY_TOO_LARGE),
        ({"block1": (0, True, 6), "payload": b"short"}, Code.BAD_REQUEST),
        ({"block1": (1, False, 6), "payload": b"gap"}, Code.REQUEST_ENTITY_INCOMPLETE),
        ({"block2": (1, False, 6)}, Code.REQUEST_ENTITY_INCOMPLETE),
    ],
)
def test_a_wrong_request_is_refused(fields, code):
    bench = Bench()
    assert (bench.post(**fields).code, bench.frames) == (code, [])


def test_unfinished_frames_take_bounded_memory_and_displace_no_active_one(monkeypatch):
    monkeypatch.setattr(coap_server, "KEPT_BYTES", 60_000)
    bench = Bench()
    tracemalloc.start()
    for number in range(4):
        for port in range(40):
            bench.block(LARGE, 0, sender=("127.0.0.2", 1000 * number + port))
            if port % 5 == 0:
                bench.block(LARGE, number)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000
    assert bench.block(LARGE, 4).payload == b"receipt"


def test_unknown_numbers_leave_nothing_behind_in_aiocoap():
    known = OptionNumber._value2member_map_, ContentFormat._value2member_map_
    before = [len(table) for table in known]
    assert coap.decode(b"\x40\x02\0\0" + b"\xc3abc" + b"\xe0\x12\x34").opt.content_format
    assert [len(table) for table in known] == before


def test_the_wait_follows_the_round_trip_and_starts_long_after_a_pause():
    round_trip = RoundTrip()
    for _ in range(20):
        round_trip.answered(0.4, now=100)
    first, second, *_, last = islice(round_trip.waits(now=100), 9)
    assert 0.4 < first < 0.8 < second < 1.6 < last <= 10
    assert next(round_trip.waits(now=160)) >= 2
