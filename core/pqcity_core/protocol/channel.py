"""A version 1 channel: one source's batches under the keys of one signed message.

Each frame opens on its own, whatever was lost or reordered around it. Every seal uses up a
counter, and a `Channel` is never saved, so no restart or restored card can repeat a nonce.
One thread at a time may use it.
"""

from time import perf_counter_ns as clock
from typing import NamedTuple

import pqcity_crypto as crypto

from .batch import Batch, Codec
from .frames import Reason, Refused, Type, encode
from .keys import decrypt
from .limits import CHANNEL_FRAMES, DICTIONARY_BYTES
from .message import Keys
from .receipt import Ticket

CHANNEL_ID = slice(2, 8)
_COUNTER = slice(8, 11)
TIME_BYTES = 3
TRAILER_BYTES = TIME_BYTES + 16
_DATA, _TRAILER = bytes(9), bytes(8) + b"\1"  # a nonce is one of these, then the counter


class Opened(NamedTuple):
    packed: bytes
    ticket: Ticket
    times: tuple[int, int]  # to encrypt and to decrypt


class Channel:
    def __init__(self, keys: Keys, cipher: crypto.Cipher, codec: str, opener_plain: bytes) -> None:
        self.id = keys.channel_id[: CHANNEL_ID.stop - CHANNEL_ID.start]
        self.codec = Codec(codec, opener_plain[:DICTIONARY_BYTES])
        self.used = 0
        self._key, self._receipt_key, self._cipher = keys.channel_data, keys.channel_receipt, cipher

    def seal(self, batch: Batch) -> tuple[bytes, Ticket]:
        if self.used >= CHANNEL_FRAMES:
            raise OverflowError("the channel's counters are used up")
        counter = self.used.to_bytes(_COUNTER.stop - _COUNTER.start)
        self.used += 1
        head = Type.CHANNEL.prefix + self.id + counter
        packed = self.codec.compress(encode(batch))
        start = clock()
        ciphertext = self._cipher.encrypt(self._key, _DATA + counter, packed, head)
        took = min(clock() - start, 256**TIME_BYTES - 1).to_bytes(TIME_BYTES)
        frame = head + ciphertext + self._cipher.encrypt(self._key, _TRAILER + counter, took, head)
        return frame, Ticket.of(self._receipt_key, frame)

    def open(self, frame: bytes) -> Opened:
        if len(frame) < _COUNTER.stop + TRAILER_BYTES:
            raise Refused(Reason.MALFORMED)
        head, counter = frame[: _COUNTER.stop], frame[_COUNTER]
        ciphertext, trailer = frame[_COUNTER.stop : -TRAILER_BYTES], frame[-TRAILER_BYTES:]
        start = clock()
        packed = decrypt(self._cipher, self._key, _DATA + counter, ciphertext, head)
        ours = clock() - start
        theirs = decrypt(self._cipher, self._key, _TRAILER + counter, trailer, head)
        return Opened(packed, Ticket.of(self._receipt_key, frame), (int.from_bytes(theirs), ours))
