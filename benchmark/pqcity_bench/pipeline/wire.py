"""Bytes in both directions, from the node's own outbox and sender, on the default pair."""

from contextlib import closing
from time import monotonic
from typing import NamedTuple

from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.frames import Type
from pqcity_core.transport.http import HttpClient
from pqcity_node.outbox import Outbox
from pqcity_node.settings.config import NodeConfig
from pqcity_node.uplink.credentials import Credentials
from pqcity_node.uplink.sender import Sender
from pqcity_node.uplink.session import Session

from .. import workload
from ..testbed import TemporaryServer
from .node import item


class Plain(NamedTuple):
    raw: int
    compressed: float


def message_bytes(server: TemporaryServer, count: int) -> int:
    """One message and its receipt."""
    frames = _exchange(server, NodeConfig(batch_size=count), count)
    first = next(at for at, frame in enumerate(frames) if frame[1] == Type.MESSAGE)
    return len(frames[first]) + len(frames[first + 1])


def channel_bytes(server: TemporaryServer, count: int) -> float:
    """For each observation, with the sync, the opener and the checkpoints."""
    return sum(map(len, _exchange(server, NodeConfig(batch_size=1, mode="channel"), count))) / count


def plain_page(count: int) -> Plain:
    page = workload.page(count)
    return Plain(len(page), len(Codec().compress(page)))


def plain_singles(count: int) -> Plain:
    """Compressed as on a channel, against the first."""
    first, *rest = workload.observations(count)
    codec = Codec(dictionary=first)
    sizes = [len(Codec().compress(first)), *(len(codec.compress(each)) for each in rest)]
    return Plain(len(first), sum(sizes) / count)


def _exchange(server: TemporaryServer, config: NodeConfig, count: int) -> list[bytes]:
    folder, frames = server.enrol(f"bytes-{config.mode}"), []
    with closing(Outbox(folder, config)) as outbox, closing(HttpClient(server.url)) as client:
        outbox.capture(
            "toronto-bikeshare-dock.example.org", map(item, workload.observations(count))
        )
        sender, now = Sender(Session(Credentials(folder), config), outbox, config), monotonic()
        while not sender.drained():
            sent = sender.poll(now, flush=True)
            now += 0 if sent else 1
            for frame in sent:
                frames += [frame, client.exchange(frame)]
                sender.receive(frames[-1], now)
    return frames
