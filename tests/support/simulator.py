"""Real node and server code with no sockets or threads: the test carries each frame itself."""

import json
import os
from concurrent.futures import wait

from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.capture import Item
from pqcity_node.config import NodeConfig
from pqcity_node.credentials import Credentials
from pqcity_node.enrol import enrol
from pqcity_node.outbox import Outbox
from pqcity_node.sender import Sender
from pqcity_node.session import Session
from pqcity_server import registry
from pqcity_server.config import ServerConfig
from pqcity_server.ingest.loop import Ingest
from pqcity_server.ingest.state import State
from pqcity_server.listen.inbox import Arrival

from .city import observation, prepend


def reading(id, result=None, time=None, series="1"):
    return Record(Kind.READING, series, json.dumps(observation(id, result, time)).encode())


class Server:
    """The `server` fixture gives one."""

    def __init__(self, root, **settings):
        self.root, self.folder, self.nodes = root, root / "server", []
        if not self.folder.exists():
            registry.init(self.folder, ServerConfig(**settings))
        self.db = None
        self.restart()

    def restart(self):
        if self.db:
            self.db.close()
        self.db = registry.open_database(self.folder)
        self.state = State(self.folder, self.db)
        self.ingest = Ingest(self.state)
        self.upkeep()

    def upkeep(self):
        self.ingest.upkeep()
        assert self.ingest.healthy

    def configure(self, toml):
        prepend(self.folder / "server.toml", toml)
        self.upkeep()

    def handle(self, frames, topic_node=None):
        """One group of frames. Returns the answers, which need not be in the same order."""
        answers = []
        transport = "mqtt" if topic_node else "http"
        self.ingest.handler.handle(
            [Arrival(f, transport, answers.append, topic_node) for f in frames]
        )
        return answers

    def exchange(self, frame):
        """Waits out the making of a key."""
        (answer,) = self.handle([frame])
        if hinted_reason(answer) is Reason.BUSY and wait(self.state.kem_keys.making.values()).done:
            (answer,) = self.handle([frame])
        return answer

    def enrol(self, name, folder=None, replace=False, **settings):
        folder = folder or self.root / name
        (token,) = registry.invite(self.folder, [name], replace=replace)
        enrol(folder, token, self.exchange, again=True)
        return Node(self, folder, **settings)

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
        self.db.close()


class Node:
    def __init__(self, server, folder, **settings):
        self.server, self.folder, self.now, self.outbox = server, folder, 0.0, None
        self.config = NodeConfig(**{"flush_interval": 0} | settings)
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
        self.sender = Sender(self.session, self.outbox, self.config)

    def capture(self, *records, source="test"):
        self.outbox.capture(source, [Item(record) for record in records])

    def poll(self, flush=False):
        return self.sender.poll(self.now, flush=flush)

    def receive(self, frame):
        self.sender.receive(frame, self.now)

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
