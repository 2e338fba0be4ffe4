from contextlib import suppress

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from pqcity_core.errors import PqcityError
from pqcity_core.protocol import enrolment, frames, message, sync
from pqcity_core.protocol.batch import Batch, Codec, Leaf, read_batch
from pqcity_core.protocol.frames import Reason, Refused, Type, decode, encode
from pqcity_core.protocol.limits import MAX_BATCH_BYTES, MAX_RECORDS
from pqcity_core.protocol.records import Record
from pqcity_core.protocol.token import Token

parts = st.lists(st.binary(max_size=40), min_size=1, max_size=6)
values = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(max_size=40),
    lambda inner: st.lists(inner, max_size=11),
)
READERS = {
    Type.MESSAGE: (message.read_message, 5),
    Type.SYNC: (sync.read_sync, 3),
    Type.HELLO: (enrolment.read_hello, 1),
    Type.ENROL: (enrolment.Enrolment, 4),
}


def reason(function, *arguments):
    with pytest.raises(Refused) as refusal:
        function(*arguments)
    return refusal.value.reason


@given(parts)
def test_the_envelope_round_trips(parts):
    assert frames.split(frames.join(Type.SYNC, *parts), Type.SYNC, len(parts)) == parts


@given(parts, st.binary(min_size=1, max_size=9), st.data())
def test_the_envelope_takes_no_more_and_no_less(parts, extra, data):
    frame = frames.join(Type.SYNC, *parts)
    cut = frame[: data.draw(st.integers(0, len(frame) - 1))]
    for wrong in (cut, frame + extra):
        assert reason(frames.split, wrong, Type.SYNC, len(parts)) is Reason.MALFORMED


@given(st.binary(max_size=30), st.integers(1, 3))
def test_whatever_parses_has_one_encoding(rest, count):
    frame, parsed = Type.SYNC.prefix + b"\0\0\0" + rest, None
    with suppress(Refused):
        parsed = frames.split(frame, Type.SYNC, count)
    assert parsed is None or frames.join(Type.SYNC, *parsed) == frame


@given(st.sampled_from(list(READERS)), values.map(encode) | st.binary())
def test_an_invented_header_is_refused(kind, header):
    read, count = READERS[kind]
    frame = frames.join(kind, header, *[b""] * (count - 1))
    assert reason(read, frame) in (Reason.MALFORMED, Reason.OVERSIZE)


def test_an_unknown_version_is_named():
    assert reason(frames.type_of, b"\x02\x07") is Reason.UNKNOWN_VERSION


def test_fields_from_a_later_release_are_passed_over():
    later = encode(["source", 1, 2, bytes(16), [[200, "", b"x", "new"]], {"new": 1}])
    assert read_batch(later) == Batch("source", 1, 2, bytes(16), [Record(200, "", b"x")])


@pytest.mark.parametrize(
    "records",
    [[], [[1, "", b""]] * (MAX_RECORDS + 1), [[1, "a\0", b""]], [[1, "a" * 501, b""]]],
    ids=["none", "too many", "NUL", "long series"],
)
def test_a_batch_past_the_limits_is_refused(records):
    assert reason(read_batch, encode(["s", 1, 1, bytes(16), records])) is Reason.BAD_BATCH


def test_deep_nesting_in_an_unknown_field_is_refused():
    deep = b"\x96" + encode(["s", 1, 1, bytes(16), [[1, "", b""]]])[1:] + b"\x91" * 500_000 + b"\0"
    assert reason(read_batch, deep) is Reason.BAD_BATCH


@pytest.mark.parametrize("states_size", [True, False])
def test_a_bomb_is_refused(states_size):
    compressor = zstandard.ZstdCompressor(write_content_size=states_size)
    assert reason(Codec().decompress, compressor.compress(bytes(MAX_BATCH_BYTES + 1)))
    assert Codec().decompress(Codec().compress(bytes(MAX_BATCH_BYTES))) == bytes(MAX_BATCH_BYTES)


def test_each_leaf_has_its_place_and_a_salt_of_its_own():
    batch = Batch("source", 7, 8, bytes(16), [Record(1, "s", b"same")] * 2)
    first, second = (decode(leaf, Leaf) for leaf in batch.leaves())
    assert second == Leaf(second.salt, "source", 7, 8, 1, 1, "s", b"same")
    assert first.salt != second.salt


TOKEN = Token("http://192.0.2.1:8470", bytes(range(32)), bytes(range(32, 64)))


def test_a_token_survives_folding_and_hides_its_secret():
    text = TOKEN.text()
    assert Token.parse(f" {text[:60]}\r\n  {text[60:]}\n") == TOKEN
    assert repr(TOKEN.secret) not in repr(TOKEN)


@given(st.integers(0, len(TOKEN.text()) - 2))
def test_a_cut_or_mistyped_token_is_named(at):
    text = TOKEN.text()
    for wrong in (text[:at], text[:at] + ("A" if text[at] != "A" else "B") + text[at + 1 :]):
        with pytest.raises(PqcityError, match="token"):
            Token.parse(wrong)
