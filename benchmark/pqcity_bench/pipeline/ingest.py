"""Server ingest alone, in readings a second.

The server is paused while the messages queue up in Mosquitto, so the load costs it no processor
time. The clock runs from its resumption until it has acknowledged the last message.
"""

import os
from collections.abc import Callable, Sized
from contextlib import ExitStack, closing, suppress
from functools import partial
from queue import SimpleQueue
from threading import Event
from time import perf_counter
from typing import NamedTuple

from pqcity_core.errors import PqcityError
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
from ..testbed import TemporaryServer, serving
from ..workload import KEM, SIGNATURE
from .baseline import NODES, TIMEOUT_SECONDS, paused


class Load(NamedTuple):
    """One node's frames, and how to tell how many of them an answer receipts as stored."""

    frames: list[bytes]
    count_stored: Callable[[bytes], int]


def pqcity(messages: int, batch_size: int, *, channel: bool, compiled: bool = True) -> float:
    answers: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
    environment = None if compiled else os.environ | {"PQCITY_NATIVE": "0"}
    with serving(environment) as server, ExitStack() as stack:
        links, loads = [], []
        for number in range(NODES):
            credentials, ready = Credentials(server.enrol(f"node-{number}")), Event()
            received = partial(lambda n, frame: answers.put((n, frame)), number)
            link = open_link(credentials.membership, NodeConfig(), received, ready.set)
            links.append(stack.enter_context(closing(link)))
            if not ready.wait(TIMEOUT_SECONDS):
                raise PqcityError(link.problem)
            loads.append(
                _seal(server, credentials, range(number, messages, NODES), batch_size, channel)
            )
        with paused(server.pid):
            for link, load in zip(links, loads, strict=True):
                link.send(*load.frames)
        began, receipted = perf_counter(), 0
        while receipted < messages:
            number, answer = answers.get(timeout=TIMEOUT_SECONDS)
            receipted += loads[number].count_stored(answer)
        rate = messages * batch_size / (perf_counter() - began)
        with open_store(server.folder, read_only=True) as db:
            stored = db.value("SELECT count(*) FROM readings")
    if stored != messages * batch_size + 2 * NODES * channel:
        raise RuntimeError(f"the server stored {stored} readings")
    return rate


def _seal(
    server: TemporaryServer,
    credentials: Credentials,
    numbers: range,
    batch_size: int,
    on_channel: bool,
) -> Load:
    session, now = Session(credentials, NodeConfig(kem=KEM, signature=SIGNATURE)), 0.0
    seed_key = os.urandom(32)
    with closing(HttpClient(server.url)) as client:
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
