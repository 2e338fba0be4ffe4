"""Server ingest alone, in readings a second.

The server is paused while the messages queue up in Mosquitto, so the load costs it no processor
time. The clock runs from its resumption until it has acknowledged the last message.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sized
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from time import perf_counter, sleep
from typing import NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied
from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.compact import CompactChannel, Context, Form, derive_seed
from pqcity_core.protocol.receipt import Outcome, Receipt, reference_in
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.transport.http import HttpClient
from pqcity_node.settings.config import NodeConfig
from pqcity_node.uplink.credentials import Credentials
from pqcity_node.uplink.link import open_link
from pqcity_node.uplink.session import Session
from pqcity_server.store import open_store

from .. import workload
from ..testbed import Bed, serving
from .prototype import KEM, SIGNATURE

NODES = 10
PATIENCE_SECONDS = 120
SETTLE_SECONDS = 0.5  # for the last messages to reach the broker


class Load(NamedTuple):
    """One node's frames, and how to tell how many of them an answer receipts as stored."""

    frames: list[bytes]
    count_stored: Callable[[bytes], int]


def pqcity(messages: int, batch_size: int, *, channel: bool, native: bool = False) -> float:
    answers: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
    with serving(os.environ | {"PQCITY_NATIVE": str(+native)}) as bed, ExitStack() as stack:
        links, loads = [], []
        for number in range(NODES):
            credentials, ready = Credentials(bed.enrol(f"node-{number}")), Event()
            received = partial(lambda n, frame: answers.put((n, frame)), number)
            link = open_link(credentials.membership, NodeConfig(), received, ready.set)
            links.append(stack.enter_context(closing(link)))
            if not ready.wait(PATIENCE_SECONDS):
                raise PqcityError(link.problem)
            loads.append(
                _seal(bed, credentials, range(number, messages, NODES), batch_size, channel)
            )
        with _paused(bed.pid):
            for link, load in zip(links, loads, strict=True):
                for frame in load.frames:
                    link.send(frame)
        start, receipted = perf_counter(), 0
        while receipted < messages:
            number, answer = answers.get(timeout=PATIENCE_SECONDS)
            receipted += loads[number].count_stored(answer)
        seconds = perf_counter() - start
        with open_store(bed.folder, read_only=True) as db:
            stored = db.value("SELECT count(*) FROM readings")
    if stored != messages * batch_size + 2 * NODES * channel:
        raise RuntimeError(f"the server stored {stored} readings")
    return messages * batch_size / seconds


def plaintext(folder: Path, messages: int, batch_size: int) -> float:
    (port,) = free_ports(1)
    with ExitStack() as stack:
        _start_open_broker(stack, folder, port)
        database = folder / f"plaintext-{port}.db"
        command = [sys.executable, "-P", "-m", f"{__package__}.plaintext", database, port]
        server = stack.enter_context(subprocess.Popen(tied(command), stdout=subprocess.PIPE))
        stack.callback(server.kill)
        assert server.stdout
        server.stdout.readline()
        client = paho.Client(CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5)
        client.connect("127.0.0.1", port)
        client.loop_start()
        with _paused(server.pid):
            for n in range(messages):
                sent = client.publish(
                    f"plain/{n % NODES}", workload.page(batch_size, n * batch_size), 1
                )
                if n % 20 == 19 or n == messages - 1:
                    sent.wait_for_publish(PATIENCE_SECONDS)
            client.disconnect()
        start = perf_counter()
        while int(server.stdout.readline()) < messages * batch_size:
            pass
        return messages * batch_size / (perf_counter() - start)


def _seal(
    bed: Bed, credentials: Credentials, numbers: range, batch_size: int, on_channel: bool
) -> Load:
    session, now = Session(credentials, NodeConfig(kem=KEM, signature=SIGNATURE)), 0.0
    seed_key = os.urandom(32)
    with closing(HttpClient(bed.url)) as client:
        while not (suite := session.suite):
            now += 1000
            with suppress(PqcityError):  # the server is still making its key
                session.receive(client.exchange(session.poll(now) or b""), now)
            if session.refusal:
                raise PqcityError(session.refusal)

        def batch(number: int) -> Batch:
            rows = workload.observations(batch_size, number * batch_size)
            records = [Record(Kind.READING, "", row) for row in rows]
            return Batch("bench", suite.epoch, number, derive_seed(seed_key, number), records)

        if not on_channel:
            sealed = [message.seal(batch(number), suite) for number in numbers]
            tickets = {each.ticket.reference: each.ticket for each in sealed}
            return Load(
                [each.frame for each in sealed],
                lambda answer: _stored(tickets[reference_in(answer)].open(answer), [answer]),
            )
        opener = message.seal(batch(numbers.stop), suite, message.OPENS_COMPACT, seed_key)
        opener.ticket.open(client.exchange(opener.frame))
        channel = CompactChannel(opener.keys, suite.cipher, suite.codec.name, seed_key)
        first = batch(numbers.stop + 1)
        frame, counter = channel.seal(bytes((Form.CONTEXT,)) + channel.pack(first)[1:])
        channel.open_receipt(client.exchange(frame))
    context = Context(counter, first, suite.codec.name)
    frames = [channel.seal(channel.pack_against(batch(n), context))[0] for n in numbers]
    return Load(frames, lambda answer: _stored(*channel.open_receipt(answer)))


def _stored(receipt: Receipt, answered: Sized) -> int:
    if receipt.outcome is not Outcome.STORED:
        raise RuntimeError("the server rejected a batch")
    return len(answered)


def _start_open_broker(stack: ExitStack, folder: Path, port: int) -> None:
    found, conf = mosquitto.find(), folder / "plaintext.conf"
    assert found
    conf.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nlog_dest none\n"
        "max_inflight_messages 1000\nmax_queued_messages 1000000\n"
    )
    stack.callback(stack.enter_context(subprocess.Popen(tied([found.program, "-c", conf]))).kill)
    for _ in range(100 * PATIENCE_SECONDS):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        sleep(0.01)


@contextmanager
def _paused(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
        sleep(SETTLE_SECONDS)
    finally:
        os.kill(pid, signal.SIGCONT)
