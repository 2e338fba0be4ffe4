"""A compact channel: all of a node's small batches, its syncs and its signs of life, under the
keys of one signed message.

Every seal uses up a counter, and a channel is never saved, so no restart or restored card can
repeat a nonce. A counter therefore names one frame, and a receipt that lists it binds that frame.
One thread at a time may seal.
"""

import hmac
from collections.abc import Callable, Iterable
from enum import IntEnum
from hashlib import shake_256
from time import perf_counter_ns as clock
from typing import NamedTuple

from msgspec import Struct

import pqcity_crypto as crypto

from .batch import Batch, Codec, read_batch
from .digits import Template
from .frames import Reason, Refused, Type, decode, encode
from .keys import Purpose, decrypt
from .limits import COMPACT_FRAMES, DICTIONARY_BYTES, MAX_COUNT, MAX_LABEL
from .message import Keys
from .receipt import MAC_BYTES, Receipt
from .records import Record, Records, checked

CHANNEL_ID = slice(2, 8)  # of a frame
TIME_BYTES = 3
TRAILER_BYTES = TIME_BYTES + 16
TIMED_EVERY = 32  # frames; the others carry no step time
HEAD_BYTES, _COUNTER_BYTES = 10, 2
OVERHEAD_BYTES = HEAD_BYTES + 16 + TRAILER_BYTES  # the most that a frame adds to its payload
_COUNTER = slice(HEAD_BYTES - _COUNTER_BYTES, HEAD_BYTES)
_DATA, _TRAILER = bytes(10), bytes(9) + b"\1"  # a nonce is one of these, then the counter
_PREFIX, _RECEIPT_PREFIX = Type.COMPACT.prefix, Type.COMPACT_RECEIPT.prefix
_SEED, _Numbers = Purpose.SEED.value, list[int]


class Form(IntEnum):
    """A payload's first byte. An empty payload is a sign of life, and any other first byte starts
    the array of a batch that is coded by its digits."""

    SYNC = 0
    WHOLE = 1
    CONTEXT = 2  # whole, and later frames may be coded against it
    AGAINST_CONTEXT = 3
    FETCH = 4  # of a piece of a release


class _AgainstContext(Struct, array_like=True):
    context: int
    sequence: int  # less the context's
    seed: bytes  # empty if it derives from the seed key
    records: bytes  # compressed, with the context's records as the dictionary


class Context:
    """A receipted batch that later ones of the same source and epoch are coded against. So one
    source's data is never compressed against another's."""

    def __init__(self, counter: int, batch: Batch, codec: str) -> None:
        self.counter, self.source = counter, batch.source
        self.epoch, self.sequence = batch.epoch, batch.sequence
        self.dictionary = encode(batch.records)[:DICTIONARY_BYTES]
        self.codec = Codec(codec, self.dictionary)
        first = batch.records[0]
        self.kind, self.series = first.kind, first.series
        self.template = Template(_text(first)[:DICTIONARY_BYTES])

    def differences(self, record: Record) -> list[int] | None:
        """None unless the record differs from the context's first in digits alone."""
        alike = record.kind == self.kind and len(text := _text(record)) <= DICTIONARY_BYTES
        return self.template.differences(text) if alike else None


class CompactTicket(Struct, frozen=True, gc=False):
    """What it takes to write the receipt for one compact frame."""

    key: bytes
    counter: int

    def seal(self, receipt: Receipt) -> bytes:
        return seal_receipt(self.key, receipt, [self.counter])


class Opened(NamedTuple):
    counter: int
    payload: bytes
    times: tuple[int, int] | None  # to encrypt and to decrypt, where the frame was timed


def derive_seed(seed_key: bytes, sequence: int) -> bytes:
    """A batch's seed that need not be sent. Without the key it tells nothing of another seed."""
    return shake_256(_SEED + seed_key + sequence.to_bytes(8)).digest(16)


def _text(record: Record) -> bytes:
    """A series' id is often a number too, so it is coded with the body."""
    return record.series.encode() + b"\0" + record.body


def seal_receipt(key: bytes, receipt: Receipt, counters: Iterable[int]) -> bytes:
    listed = b"".join([counter.to_bytes(_COUNTER_BYTES) for counter in counters])
    body = _RECEIPT_PREFIX + receipt.status + listed
    return body + hmac.digest(key, body, "sha256")[:MAC_BYTES]


class CompactChannel:
    def __init__(self, keys: Keys, cipher: crypto.Cipher, codec: str, seed_key: bytes) -> None:
        self.id = keys.channel_id[: CHANNEL_ID.stop - CHANNEL_ID.start]
        self.codec, self.receipt_key, self.used = Codec(codec), keys.channel_receipt, 0
        self.keys, self._key = keys, keys.channel_data
        self.cipher, self.seed_key = cipher, seed_key

    def head(self, counter: int) -> bytes:
        """How the frame with this counter starts."""
        return _PREFIX + self.id + counter.to_bytes(_COUNTER_BYTES)

    def sealed(self, frame: bytes) -> bool:
        return frame.startswith(_PREFIX + self.id)

    def seal(self, payload: bytes) -> tuple[bytes, int]:
        """The frame, and its counter."""
        if self.used >= COMPACT_FRAMES:
            raise OverflowError("the channel's counters are used up")
        number, counter = self.used, self.used.to_bytes(_COUNTER_BYTES)
        self.used += 1
        head, start = self.head(number), clock()
        frame = head + self.cipher.encrypt(self._key, _DATA + counter, payload, head)
        if number % TIMED_EVERY == 0:
            took = min(clock() - start, 256**TIME_BYTES - 1).to_bytes(TIME_BYTES)
            frame += self.cipher.encrypt(self._key, _TRAILER + counter, took, head)
        return frame, number

    def open(self, frame: bytes) -> Opened:
        if len(frame) < HEAD_BYTES:
            raise Refused(Reason.MALFORMED)
        head, counter, cipher = frame[:HEAD_BYTES], frame[_COUNTER], self.cipher
        if (number := int.from_bytes(counter)) % TIMED_EVERY:
            payload = decrypt(cipher, self._key, _DATA + counter, frame[HEAD_BYTES:], head)
            return Opened(number, payload, None)
        ciphertext, trailer = frame[HEAD_BYTES:-TRAILER_BYTES], frame[-TRAILER_BYTES:]
        start = clock()
        payload = decrypt(cipher, self._key, _DATA + counter, ciphertext, head)
        ours = clock() - start
        theirs = decrypt(cipher, self._key, _TRAILER + counter, trailer, head)
        return Opened(number, payload, (int.from_bytes(theirs), ours))

    def open_receipt(self, frame: bytes) -> tuple[Receipt, list[int]]:
        """The receipt, and the counters that it lists."""
        body, mac = frame[:-MAC_BYTES], frame[-MAC_BYTES:]
        if not hmac.compare_digest(mac, hmac.digest(self.receipt_key, body, "sha256")[:MAC_BYTES]):
            raise Refused(Reason.BAD_SIGNATURE)
        starts = range(3, len(body), _COUNTER_BYTES)
        counters = [int.from_bytes(body[at : at + _COUNTER_BYTES]) for at in starts]
        return Receipt.read(body[2:3]), counters

    def pack(self, batch: Batch) -> bytes:
        return bytes((Form.WHOLE,)) + self.codec.compress(encode(batch))

    def pack_against(self, batch: Batch, context: Context) -> bytes:
        """The batch must have the context's source and epoch."""
        derived = batch.seed == derive_seed(self.seed_key, batch.sequence)
        place, (first, *more) = (context.counter, batch.sequence - context.sequence), batch.records
        may_code = derived and not more and self.codec.name != "none"
        if may_code and (digits := context.differences(first)):
            return encode((*place, *digits))
        records = context.codec.compress(encode(batch.records))
        against = _AgainstContext(*place, b"" if derived else batch.seed, records)
        return bytes((Form.AGAINST_CONTEXT,)) + encode(against)

    def unpack(self, payload: bytes, context_at: Callable[[bytes, int], Context]) -> Batch:
        """`context_at` finds a context by its channel's id and its frame's counter."""
        form, seed = payload[0], b""
        if form > Form.AGAINST_CONTEXT:  # coded by its digits
            try:
                counter, later, mask, *differences = decode(payload, _Numbers, Reason.BAD_BATCH)
                context = context_at(self.id, counter)
                name, _, body = context.template.apply(mask, differences).partition(b"\0")
                if len(series := name.decode()) > MAX_LABEL:
                    raise ValueError
            except ValueError:
                raise Refused(Reason.BAD_BATCH) from None
            records = [Record(context.kind, series, body)]
        elif form == Form.AGAINST_CONTEXT:
            against = decode(payload[1:], _AgainstContext, Reason.BAD_BATCH)
            context = context_at(self.id, against.context)
            later, seed = against.sequence, against.seed
            plain = context.codec.decompress(against.records)
            records = checked(decode(plain, Records, Reason.BAD_BATCH))
        else:
            return read_batch(self.codec.decompress(payload[1:]))
        sequence = context.sequence + later
        if not 0 <= sequence <= MAX_COUNT or len(seed) not in (0, 16):
            raise Refused(Reason.BAD_BATCH)
        seed = seed or derive_seed(self.seed_key, sequence)
        return Batch(context.source, context.epoch, sequence, seed, records)
