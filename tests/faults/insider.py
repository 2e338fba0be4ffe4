"""An enrolled node in the test's own hands: its keys are good, and its frames are any at all."""

import os

from pqcity_core.protocol.batch import Batch
from pqcity_core.transport.mqtt import down_topic, up_topic
from pqcity_node.settings.config import NodeConfig
from pqcity_node.uplink.credentials import Credentials
from pqcity_node.uplink.session import Session
from support.city import wait_for
from support.mqtt_peer import Peer


class Insider:
    def __init__(self, city, name):
        self.name, self.folder = name, city.enrol(name)
        self.peer = Peer.of(self.folder)
        assert self.peer.subscribe(down_topic(name))
        self.session = Session(Credentials(self.folder), NodeConfig())
        self._now = 0
        self.suite = wait_for(self._sync)

    def _sync(self):
        self.session.receive(self.exchange(self.sync_frame()), self._now)
        return self.session.suite

    def sync_frame(self):
        """A new and authentic one."""
        self.session.reconnected()
        self._now += 1e6
        return self.session.poll(self._now)

    def batch(self, *records):
        return Batch("test", self.suite.epoch, 1, os.urandom(16), list(records))

    def exchange(self, frame):
        assert self.peer.publish(up_topic(self.name), frame)
        return self.peer.receive()

    def connection(self):
        """For writing packets as fast as the broker takes them."""
        self.peer.client.socket().settimeout(60)
        return self.peer.client.socket()
