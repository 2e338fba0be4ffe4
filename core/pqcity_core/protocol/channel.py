"""A channel: batches under the keys of one signed message, with no KEM or signature of their own.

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
from .message import Keys, NodeSteps, ServerSteps
from .receipt import Ticket

_ID = slice(2, 8)
_COUNTER = slice(8, 11)
_TIME_BYTES = 3
_TRAILER_BYTES = _TIME_BYTES + 16
_DATA, _TRAILER = bytes(9), bytes(8) + b"\1"  # a nonce is one of these, then the counter


class Opened(NamedTuple):
    packed: bytes
    ticket: Ticket
    node_steps: NodeSteps
    server_steps: ServerSteps


def channel_id(frame: bytes) -> bytes:
    if len(frame) < _COUNTER.stop + _TRAILER_BYTES:
        raise Refused(Reason.MALFORMED)
    return frame[_ID]


class Channel:
    def __init__(self, keys: Keys, cipher: crypto.Cipher, codec: str, opener_plain: bytes) -> None:
        self.id = keys.channel_id[: _ID.stop - _ID.start]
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
        took = min(clock() - start, 256**_TIME_BYTES - 1).to_bytes(_TIME_BYTES)
        frame = head + ciphertext + self._cipher.encrypt(self._key, _TRAILER + counter, took, head)
        return frame, Ticket.of(self._receipt_key, frame)

    def open(self, frame: bytes) -> Opened:
        head, counter = frame[: _COUNTER.stop], frame[_COUNTER]
        ciphertext, trailer = frame[_COUNTER.stop : -_TRAILER_BYTES], frame[-_TRAILER_BYTES:]
        start = clock()
        packed = decrypt(self._cipher, self._key, _DATA + counter, ciphertext, head)
        ours = ServerSteps(decrypt=clock() - start)
        took = decrypt(self._cipher, self._key, _TRAILER + counter, trailer, head)
        theirs = NodeSteps(encrypt=int.from_bytes(took))
        return Opened(packed, Ticket.of(self._receipt_key, frame), theirs, ours)
