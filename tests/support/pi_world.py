"""What an emulated Pi is tested against."""

import json
import time

from .city import City
from .pi import HOST
from .release import CHECKOUT

PACKAGE = CHECKOUT / "dist" / "pqcity_arm64.deb"
INSTALL = "sudo apt-get install -qy"
NODE, SERVER = "pqcity-node", "pqcity-server"


class World:
    """This machine's side: a server, and a SensorThings service that it tells its nodes to read."""

    def __init__(self, root, source):
        self.root, self.source = root, source
        self.city = City(root, host=HOST)
        source.now, self._began = None, time.time() - 40 * 3600
        port = int(source.origin.rpartition(":")[2])
        source.origin = f"http://{HOST}:{port}"
        self.ports = self.city.http_port, self.city.mqtt_port, port
        self.table = f'url = "{source.origin}/sta/v1.1"\nsince = "all"\ninterval = 10\n'
        with self.city.toml.open("a") as toml:
            toml.write(f'[[node]]\nmatch = "north-*"\n[[node.source]]\n{self.table}')

    def add(self, count):
        """Within the default `look_back`, and spread out, so that a poll reads few again."""
        for id in range(len(self.source.rows), len(self.source.rows) + count):
            self.source.put(id, self._began + id * 20, id % 97)

    def stored(self, node):
        return self.city.count(f"versions WHERE node = '{node}' AND source LIKE '%{HOST}%'")

    def assert_delivered_once(self, pi, node):
        pi.until(lambda: self.stored(node) >= len(self.source.rows) and not backlog(pi))
        self.assert_stored_once(node)

    def assert_stored_once(self, node):
        query = (
            "SELECT series, observation_id, value FROM versions WHERE node = ? AND source LIKE ?"
        )
        rows = sorted(self.city.rows(query, node, f"%{HOST}%"))
        assert rows == sorted((*key, value) for key, value in self.source.expected().items())
        assert self.city.rows("SELECT coalesce(lost, 0) FROM nodes WHERE node = ?", node) == [(0,)]
        assert not self.city.count("refusals WHERE suspicious = 1")

    def fill_outbox(self, pi):
        """Leaves readings that only the outbox can deliver, and the server stopped."""
        self.city.stop()
        self.add(300)
        pi.until(lambda: backlog(pi) >= 300)
        self.source.intercept = lambda _: (503, b"")

    def assert_outbox_arrives(self, pi, node):
        self.city.start()
        self.assert_delivered_once(pi, node)
        self.source.intercept = lambda _: None


def backlog(pi):
    return json.loads(pi.run("sudo pqcity node status --json"))["backlog"]


def identity(pi, folder):
    return pi.run(f"sudo sh -c 'sha256sum {folder}/keys/*.key'")
