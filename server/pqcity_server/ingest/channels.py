"""Hands a group's channel frames to the compiled core, which opens those that hold one reading.

The core refuses nothing. Whatever it does not take goes to `open_frame`, so every refusal is the
reference's. It decrypts only for a channel whose cipher has the core as its back end, so that the
stored times are those of the stored back end.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pqcity_core import native, shapes
from pqcity_core.protocol.compact import CHANNEL_ID, CompactTicket, Context
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.limits import EPOCH_SLACK_MS
from pqcity_core.protocol.opening import KnownKeys, OpenChannel, Policy, admitted_channel

from ..listen.inbox import Arrival
from .opener import OpenedRun

LONGEST_FRAME = 600  # more than one that is coded by its digits can be
_open_channels = native.find("open_channels")
_COMPACT = Type.COMPACT.prefix


class _Channel(NamedTuple):
    """As the core reads it."""

    id: bytes
    cipher: str
    key: bytes
    seed_key: bytes
    frames: list[bytes]

    def __repr__(self) -> str:
        return f"_Channel({self.id.hex()})"


def open_runs(
    arrivals: Sequence[Arrival], known: KnownKeys, policy: Policy, erased: Container[str]
) -> tuple[list[OpenedRun], Sequence[Arrival]]:
    """What the core has opened, and the other arrivals in their order. `erased` are the nodes
    whose readings an erasure may bar."""
    if not _open_channels:
        return [], arrivals
    alike = defaultdict[tuple[bytes, str | None, str], list[Arrival]](list)
    for each in arrivals:
        if len(frame := each.frame) <= LONGEST_FRAME and frame.startswith(_COMPACT):
            alike[frame[CHANNEL_ID], each.topic_node, each.transport].append(each)
    admitted: list[tuple[OpenChannel, list[Arrival]]] = []
    for (channel_id, topic, _), waiting in alike.items():
        with suppress(Exception):  # the reference will meet it too, and answer each frame
            opened = admitted_channel(channel_id, topic, known, policy)
            if opened.channel.cipher.backend == "native" and opened.origin.node not in erased:
                admitted.append((opened, waiting))
    if not admitted:
        return [], arrivals
    channels = [
        _Channel(c.id, c.cipher.name, c.keys.channel_data, c.seed_key, [a.frame for a in waiting])
        for (c, _), waiting in admitted
    ]
    latest_epoch = max(0, int(policy.now * 1000) + EPOCH_SLACK_MS)
    found = _open_channels(channels, latest_epoch, partial(_context, known), shapes.split)
    runs = []
    for ((channel, origin), waiting), batches in zip(admitted, found, strict=True):
        if None in batches:
            waiting = [each for each, batch in zip(waiting, batches, strict=True) if batch]
            batches = [batch for batch in batches if batch]
        if batches:
            tickets = [CompactTicket(channel.receipt_key, batch.counter) for batch in batches]
            runs.append(OpenedRun.of(origin, waiting, tickets, batches, seal=None))
    if sum(len(run.arrivals) for run in runs) == len(arrivals):
        return runs, ()
    taken = {id(each) for run in runs for each in run.arrivals}
    return runs, [each for each in arrivals if id(each) not in taken]


def _context(known: KnownKeys, channel: bytes, counter: int) -> Context | None:
    with suppress(Exception):
        return known.context(channel, counter)
    return None
