"""Poison from a source, and bombs and floods from a node that has turned hostile."""

import itertools
import json
import math
import random
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event
from types import SimpleNamespace

import zstandard

from faults.feed import MODES, Feed, delivered
from faults.insider import Insider
from faults.scale import MARKS, SEED, size
from pqcity_core.protocol import message
from pqcity_core.protocol.compact import CompactChannel
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.receipt import Outcome
from pqcity_core.protocol.records import Record
from pqcity_core.transport.http import HttpClient
from pqcity_core.transport.mqtt import up_topic
from pqcity_node.outbox import summarise
from pqcity_server.store import sqlite_path
from support.city import peak_memory, wait_for
from support.mqtt_peer import publish_packet
from support.simulator import reading

pytestmark = MARKS
NODE_MB, SERVER_MB, BOMB_MB = 200, 500, 1000  # the caps count each thread's stack of 8 MB


def cap(process, megabytes):
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (megabytes * 10**6,) * 2)


def test_poison_readings(city, conclude):
    """What is past the limits is quarantined on the node. What is merely deep is stored raw."""
    rng, count = random.Random(SEED), size(4000, 20_000)
    cap(city.start().server, SERVER_MB)
    feeds, huge = [Feed(city, mode, batch_size=100).add(count) for mode in MODES], count // 2000
    for feed in feeds:
        source = list(feed.texts)
        for thousand in range(count // 1000):
            id = 1000 * thousand + rng.randrange(1000)
            result = json.dumps(rng.randbytes(2_500_000).hex())
            result = result if thousand % 2 else "[" * 100_000 + "]" * 100_000
            source[id] = f'{{"@iot.id":{id},"result":{result}}}'
        feed.show(source)
        feed.texts = [text for text in source if len(text) < 5_000_000]
        cap(feed.start().process, NODE_MB)
    delivered(feeds)
    assert [summarise(feed.folder).quarantined for feed in feeds] == [huge, huge]
    did = (
        f"{2 * huge} of 5 MB quarantined on the nodes, {2 * huge} nested 100,000 deep stored raw; "
        f"peak {max(peak_memory(feed.process.pid) for feed in feeds)} MB on a node capped at "
        f"{NODE_MB}"
    )
    conclude("Poison readings", feeds, did)


def bombs():
    """One that states its size, one that does not, and one that understates it."""
    made = []
    for stated in (BOMB_MB * 10**6, -1):
        stream = zstandard.ZstdCompressor(level=1).compressobj(size=stated)
        made.append(b"".join([*map(stream.compress, [bytes(10**6)] * BOMB_MB), stream.flush()]))
    made.append(made[0].replace((BOMB_MB * 10**6).to_bytes(4, "little"), b"\0\0\x10\0", 1))
    assert list(map(zstandard.frame_content_size, made)) == [BOMB_MB * 10**6, -1, 2**20]
    return made


def test_decompression_bombs(city, conclude):
    cap(city.start().server, SERVER_MB)
    feeds, insider = [Feed(city, mode).add(500).start() for mode in MODES], Insider(city, "insider")
    batch, suite = insider.batch(Record(200, "", b"not a reading")), insider.suite
    opener = message.seal(batch, suite, message.OPENS_COMPACT)
    assert opener.ticket.open(insider.exchange(opener.frame)).outcome is Outcome.STORED
    channel, sent = CompactChannel(opener.keys, suite.cipher, "zstd", b""), 0
    for bomb in bombs() * size(2, 20):
        channel.codec = codec = SimpleNamespace(name="zstd", compress=lambda _, bomb=bomb: bomb)
        sealed = message.seal(batch, suite._replace(codec=codec))
        assert sealed.ticket.open(insider.exchange(sealed.frame)).outcome is Outcome.REJECTED
        receipt, _ = channel.open_receipt(insider.exchange(channel.seal(channel.pack(batch))[0]))
        assert receipt.outcome is Outcome.REJECTED
        sent += 2
    wait_for(lambda: city.refused("bad-batch") == sent)
    peak = peak_memory(city.server.pid)
    did = f"{sent} signed bombs of 1 GB rejected; peak {peak} MB on a server capped at {SERVER_MB}"
    conclude("Decompression bombs", feeds, did)


def junk(rng, insider):
    """Noise of every type, forged messages and syncs, and a true sync to be replayed."""
    sync = insider.sync_frame()
    sealed = message.seal(insider.batch(reading(1)), insider.suite).frame
    frames = [kind.prefix + rng.randbytes(rng.randrange(2000)) for kind in list(Type) * 5]
    for frame in (sync, sealed) * 10:
        at = rng.randrange(len(frame))
        frames.append(frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :])
    return [rng.randbytes(1_900_000), *[*frames, *[sync] * 10, b""] * 10]


def test_a_flood(city, conclude):
    """It runs at full speed until the honest nodes have delivered round after round."""
    cap(city.start().server, SERVER_MB)
    feeds = [Feed(city, mode) for mode in MODES] + [Feed(city, "http", 'transport = "http"')]
    delivered([feed.add(10).start() for feed in feeds])
    insider, syncer = Insider(city, "insider"), Insider(city, "syncer")
    frames, sent, over = junk(random.Random(SEED), insider), Counter(), Event()

    syncs = [syncer.sync_frame() for _ in range(size(200, 400))]

    def by_mqtt():
        connection = insider.connection()
        burst = b"".join(publish_packet(up_topic("insider"), frame) for frame in frames)
        with suppress(ConnectionError):
            while not over.is_set():
                connection.sendall(burst)
                sent["mqtt"] += len(frames)
            return False
        return True

    def by_http(name):
        with closing(HttpClient(city.url)) as client:
            for frame in itertools.takewhile(lambda _: not over.is_set(), itertools.cycle(frames)):
                client.exchange(frame)
                sent[name] += 1

    def stored_bytes():
        return math.prod(city.rows("SELECT * FROM pragma_page_count, pragma_page_size")[0])

    before, began, rounds = stored_bytes(), time.monotonic(), 0
    with ThreadPoolExecutor(4) as pool:
        shut_out = pool.submit(by_mqtt)
        others = [pool.submit(by_http, f"http {n}") for n in range(3)]
        try:
            syncer.connection().sendall(
                b"".join(publish_packet(up_topic("syncer"), s) for s in syncs)
            )
            sent["syncs"] = len(syncs)
            while rounds < size(3, 20) or not (shut_out.done() and city.refused("too-many-syncs")):
                assert time.monotonic() < began + 240
                delivered([feed.add(20) for feed in feeds])
                rounds += 1
        finally:
            over.set()
    seconds = time.monotonic() - began
    assert shut_out.result() and [other.result() for other in others] == [None] * 3
    grown = stored_bytes() - before
    assert peak_memory(city.broker_pid()) < SERVER_MB
    assert grown < 200_000 + rounds * 60_000 and city.count("refusals") < 100
    assert sqlite_path(city.folder).with_suffix(".db-wal").stat().st_size < 70_000_000
    assert len(city.log("server").splitlines()) < 40
    did = (
        f"{sent.total():,} junk frames and syncs in {seconds:.0f} s, over MQTT until its sender "
        f"was shut out and over HTTP throughout; honest nodes delivered {rounds} rounds meanwhile; "
        f"database +{grown // 1000} kB; peak {peak_memory(city.server.pid)} MB on the server, "
        f"{peak_memory(city.broker_pid())} MB on the broker"
    )
    conclude("Flood", feeds, did)
