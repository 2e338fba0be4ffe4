"""Hands a group of frames to the compiled core, which opens those that hold only readings.

The core refuses nothing. Whatever it does not take goes to `open_frame`, so every refusal is the
reference's. It gets its keys from the reference's own checks, and uses only those whose back end
it is, so the stored times are those of the stored back end.
"""

from collections.abc import Container, Sequence
from contextlib import suppress
from typing import NamedTuple

from pqcity_core import native, shapes
from pqcity_core.protocol.compact import Context
from pqcity_core.protocol.limits import EPOCH_SLACK_MS
from pqcity_core.protocol.message import read_message
from pqcity_core.protocol.opening import (
    KnownKeys,
    Origin,
    Policy,
    Sender,
    admitted_channel,
    admitted_sender,
)
from pqcity_crypto import Cipher

from ..listen.inbox import Arrival
from .opener import OpenedRun

_open_group = native.find("open_group")


class Taken(NamedTuple):
    runs: list[OpenedRun]
    others: Sequence[Arrival]  # for the reference, in their order
    later: Sequence[Arrival]  # for which there was no room


class _Channel:
    """As the core reads it."""

    def __init__(self, id: bytes, topic: str | None, known: KnownKeys, policy: Policy) -> None:
        channel, self.origin = admitted_channel(id, topic, known, policy)
        self.cipher, self.codec = _engine(channel.cipher), channel.codec.name
        self.key, self.seed_key = channel.keys.channel_data, channel.seed_key
        self.receipt_key = channel.receipt_key


class _Sender:
    """As the core reads it."""

    def __init__(self, sender: Sender) -> None:
        self.sender, self.codec = sender, sender.claim.codec
        self.verifier, self.kem = sender.verifier.compiled, sender.kem.compiled
        self.cipher = _engine(sender.cipher)


def _engine(cipher: Cipher) -> object:
    return getattr(cipher, "engine", None)


class Gate:
    """What the core asks. Each method gives None where a check fails: the reference will meet that
    too, and answer each frame."""

    split = staticmethod(shapes.split)

    def __init__(self, known: KnownKeys, policy: Policy, erased: Container[str]) -> None:
        self._known, self._policy, self._erased = known, policy, erased
        self.latest_epoch = max(0, int(policy.now * 1000) + EPOCH_SLACK_MS)

    def channel(self, id: bytes, topic: str | None) -> _Channel | None:
        with suppress(Exception):
            channel = _Channel(id, topic, self._known, self._policy)
            return None if channel.origin.node in self._erased else channel
        return None

    def sender(self, frame: bytes, topic: str | None) -> _Sender | None:
        with suppress(Exception):
            sender = admitted_sender(read_message(frame).claim, topic, self._known, self._policy)
            return None if sender.claim.node in self._erased else _Sender(sender)
        return None

    def context(self, channel: bytes, counter: int) -> Context | None:
        with suppress(Exception):
            return self._known.context(channel, counter)
        return None


def open_runs(
    arrivals: Sequence[Arrival], known: KnownKeys, policy: Policy, erased: Container[str], room: int
) -> Taken:
    """It stops once the batches take `room` bytes. `erased` are the nodes whose readings an erasure
    may bar."""
    if not _open_group:
        return Taken([], arrivals, ())
    found, others, reached = _open_group(arrivals, Gate(known, policy, erased), room)
    runs = []
    for keys, backends, positions, batches in found:
        origin: Origin = keys.sender.origin(backends) if backends else keys.origin
        own = [arrivals[at] for at in positions]
        runs.append(OpenedRun.of(origin, own, batches, as_messages=bool(backends)))
    return Taken(runs, [arrivals[at] for at in others], arrivals[reached:])
