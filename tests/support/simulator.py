"""Real node and server code with no sockets or threads: the test carries each frame itself."""

import json
import os
import shutil
import socket
import tempfile
import time
from concurrent.futures import wait
from functools import cache
from pathlib import Path

from msgspec import structs

from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.trial import Pair
from pqcity_node.outbox import Outbox
from pqcity_node.readings.items import Item
from pqcity_node.settings.config import NodeConfig
from pqcity_node.upkeep.enrol import enrol
from pqcity_node.uplink.credentials import Credentials
from pqcity_node.uplink.sender import Sender
from pqcity_node.uplink.session import Session
from pqcity_node.uplink.trials import Trials
from pqcity_server.config import ServerConfig
from pqcity_server.control import clock, erasures, registry, trial_orders
from pqcity_server.control.authority import Authority
from pqcity_server.ingest.pipeline import Ingest
from pqcity_server.listen.inbox import Arrival
from pqcity_server.query import watch
from pqcity_server.recovery.upgrade import upgrade
from pqcity_server.store import connect, open_store
from pqcity_server.store.trials import Plan
from pqcity_server.watcher import Watcher

from .city import observation, prepend


def reading(id, result=None, time=None, series="1", padding=0):
    more = {"parameters": os.urandom(padding).hex()} if padding else {}
    return Record(Kind.READING, series, json.dumps(observation(id, result, time) | more).encode())


@cache
def _blank_database():
    """A folder to copy, since running the migrations takes longer than most tests do."""
    folder = tempfile.TemporaryDirectory()
    connect(Path(folder.name), None).close()
    return folder


class Clocks:
    """The real ones, plus the time that a test has let pass. `error` is in the server's date."""

    def __init__(self):
        self.passed = self.error = 0.0
        self.system = clock.SystemClocks(
            lambda: self.true_time() + self.error, lambda: time.monotonic() + self.passed
        )

    def true_time(self):
        return time.time() + self.passed


class Server:
    """The `server` fixture gives one."""

    def __init__(self, root, **settings):
        self.root, self.folder, self.nodes, self.clocks = root, root / "server", [], Clocks()
        if not self.folder.exists():
            if not settings.get("database"):
                shutil.copytree(Path(_blank_database().name, "data"), self.folder / "data")
            registry.init(self.folder, ServerConfig(**settings))
        # Nodes are given a port that refuses, so a real command of theirs reaches nobody else.
        self._closed_port = socket.socket()
        self._closed_port.bind(("127.0.0.1", 0))
        self.url, self.db = f"http://127.0.0.1:{self._closed_port.getsockname()[1]}", None
        self.watcher, self.fault = None, ""  # the fault is what /healthz tells the watcher
        self.restart()

    def stop(self):
        """As in a crash, nothing is saved."""
        if self.db:
            self.reader.close()
            self.db.close()
        if self.watcher:
            self.watcher.close()
        self.db = self.watcher = None

    def restart(self):
        self.stop()
        upgrade(self.folder)
        self.db, self.reader = open_store(self.folder), open_store(self.folder, read_only=True)
        self.authority = Authority(self.folder, self.clocks.system)
        self.ingest = Ingest(self.authority, self.db, self.reader)
        self.ingest.start()
        assert self.ingest.upkeep.healthy

    def upkeep(self):
        self.ingest.upkeep.run()
        assert self.ingest.upkeep.healthy

    def run_for(self, seconds):
        """Lets time pass while the server runs."""
        while seconds > 0:
            self.clocks.passed += min(seconds, clock.TOLERANCE / 2)
            self.authority.clock.stamp()
            seconds -= clock.TOLERANCE / 2
        self.upkeep()

    def configure(self, toml):
        prepend(self.folder / "server.toml", toml)
        self.upkeep()

    def handle(self, frames, topic_node=None):
        """One group of frames. Returns the answers, which need not be in the same order."""
        answers = []
        transport = "mqtt" if topic_node else "http"
        waiting = (
            Arrival(f, transport, lambda a, _: answers.append(a), topic_node) for f in frames
        )
        self.ingest.writer.write(self.ingest.open(waiting))
        return answers

    def exchange(self, frame):
        """Waits out the making of a key."""
        (answer,) = self.handle([frame])
        making = self.authority.kem_keys.making.values()
        if hinted_reason(answer) is Reason.BUSY and wait(making).done:
            (answer,) = self.handle([frame])
        return answer

    def enrol(self, name, folder=None, replace=False, kind=None, **settings):
        folder = folder or self.root / name
        (token,) = registry.invite(
            self.folder, [name], replace=replace, url=self.url, system=self.clocks.system
        )
        enrol(folder, token, self.exchange, again=True)
        return (kind or Node)(self, folder, **settings)

    def revoke(self, name):
        registry.revoke(self.folder, name, self.clocks.system)

    def rotate(self, root=False, erase_now=False, policy=None):
        """As the command does, beside the running server. Returns how many keys it retired."""
        self.authority.clock.save()
        authority = Authority(self.folder, self.clocks.system)
        retired = registry.rotate(
            authority, self.db, root=root or bool(policy), erase_now=erase_now, policy=policy
        )
        self.upkeep()
        return retired

    def erase(self, node, source=None, series=None, **times):
        """As the command does. Returns how many readings went."""
        authority = Authority(self.folder, self.clocks.system)
        held = self.db.rows("SELECT source, series FROM series WHERE node = ?", node)
        chosen = [each for each in held if source in (None, each[0]) and series in (None, each[1])]
        erasures.order(authority, self.db, node, chosen, **times)
        erased, obstacle = erasures.carry_out(self.db, authority.ledger)
        assert not obstacle
        self.upkeep()
        return erased

    def trial(self, names, *pairs, messages=3, payload_bytes=100):
        """As the command does. Returns the trial's id."""
        plan = Plan([Pair(*pair) for pair in pairs], messages, payload_bytes)
        return trial_orders.start(self.authority, self.db, names, plan)

    def troubles(self):
        """The cause of each of the server's own troubles, by its kind and any subject."""
        self.upkeep()
        found = self.watch()
        return {f"{t.kind} {t.subject}".strip(): t.cause for t in found if t.about == "server"}

    def watch(self):
        """One round of the watcher. Returns the troubles that hold."""
        if not self.watcher:
            self.watcher = Watcher(self.folder, lambda: self.fault, self.clocks.system)
        for chore in self.watcher.chores:
            while not chore():
                pass
        return watch.current(self.db, self.folder, self.authority.clock.now())

    def listen_for(self, seconds):
        """Lets time pass in which the server could hear its nodes. Returns the troubles then."""
        self.watch()
        self.run_for(seconds)
        self.db.change("UPDATE watcher SET heard = heard + ?, looked = looked + ?", *[seconds] * 2)
        self.upkeep()
        return self.watch()

    def count(self, what="readings"):
        return self.db.value(f"SELECT count(*) FROM {what}")

    def values(self):
        return dict(self.db.rows("SELECT observation_id, value FROM readings"))

    def refusals(self):
        self.upkeep()
        return dict(self.db.rows("SELECT reason, sum(count) FROM refusals GROUP BY reason"))

    def close(self):
        for node in self.nodes:
            node.outbox.close()
        self._closed_port.close()
        self.stop()


class Node:
    """It signs every batch, unless a `mode` is given. `mode=None` is a real node's default.
    Likewise, it takes no trials unless `trial_mb_a_month` is given."""

    def __init__(self, server, folder, **settings):
        self.server, self.folder, self.now, self.outbox = server, folder, 0.0, None
        settings = {"flush_interval": 0, "mode": "message", "trial_mb_a_month": 0} | settings
        self.config = NodeConfig(**{key: v for key, v in settings.items() if v is not None})
        self.clock_error = 0.0
        self.restart()
        server.nodes.append(self)

    def restart(self):
        """Loses all that was only in memory."""
        if self.outbox:
            self.outbox.close()
        self.credentials = Credentials(self.folder)
        enrolled = self.credentials.membership
        self.outbox = Outbox(
            self.folder, self.config, epoch=enrolled.epoch, delivered=enrolled.delivered
        )
        self.session = Session(self.credentials, self.config)
        self.session.clock = lambda: round(
            max(0, self.server.clocks.true_time() + self.clock_error)
        )
        self.sender = Sender(self.session, self.outbox, self.config)
        self.trials = Trials(self.credentials, self.sender, is_pushed_to=True)

    def capture(self, *records, source="test"):
        self.outbox.capture(source, [Item(record) for record in records])

    def poll(self, flush=False):
        return self.sender.poll(self.now, flush=flush) or self.trials.poll(self.now)

    def receive(self, frame):
        self.sender.receive(frame, self.now)
        self.trials.receive(frame, self.now)

    def step(self, flush=False):
        """One round trip over a perfect link. Returns the frames, up and down."""
        up = self.poll(flush)
        down = [self.server.exchange(frame) for frame in up]
        for answer in down:
            self.receive(answer)
        return up + down

    def settle(self):
        """Until there is nothing more to send just now."""
        frames = []
        while sent := self.step():
            frames += sent
        return frames

    def drain(self):
        """Until all is receipted and proved, letting time pass whenever nothing else happens."""
        for _ in range(2000):
            if not self.step(flush=True):
                if self.sender.drained():
                    return
                self.now += 30
                self.server.upkeep()
        raise AssertionError(f"not drained: {self.sender.hinted} {self.session.refusal}")

    def batch(self, *records, sequence=1):
        """One that the outbox does not know of."""
        self.settle()
        return Batch("test", self.session.suite.epoch, sequence, os.urandom(16), list(records))

    def seal(self, *records, sequence=1, flags=0):
        return message.seal(self.batch(*records, sequence=sequence), self.session.suite, flags)


class OldReleaseNode(Node):
    """As release 1.0.0 where policies go: it lacks the newer algorithms, and changes neither
    its identity nor the algorithm of its root."""

    def restart(self):
        self.config.allow = ("X-Wing", "ML-DSA-65", "ML-KEM-1024", "ML-DSA-87")
        super().restart()
        session, new_sync = self.session, self.session._new_sync
        session._may_take = lambda algorithm: False
        session._new_sync = lambda *a, **k: structs.replace(new_sync(*a, **k), follows=None)
