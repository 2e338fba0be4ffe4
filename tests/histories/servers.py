"""What befalls the server: crashes, a wrong clock, rotation, erasure, and going back."""

from copy import deepcopy

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_server.query import feed
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import cursors

from .cards import copy
from .model import DAY, HOUR, START

RETENTION = 2 * DAY
SETTINGS = """retention_days = 2
forward = [{ type = "webhook", url = "http://127.0.0.1:9", name = "hook", spare_days = 1 }]
"""  # nothing is sent to it: `forward` below takes the forwarder's place


class Servers:
    def start_server(self, retention):
        self.retention, self.backed_up, self.snapshot = retention, None, None
        self.forwarded, self.backups, self.snapshot_was_used = set(), 0, False
        if retention:
            self.server.configure(SETTINGS)

    @rule(days_off=st.sampled_from([0, 0, 3]))
    def crash_server(self, days_off):
        self.server.stop()
        self.server.clocks.passed += days_off * DAY
        self.node.now += days_off * DAY
        self.server.restart()

    @rule(error=st.sampled_from([0, 365 * DAY, -365 * DAY]), briefly=st.booleans())
    def set_servers_clock(self, error, briefly):
        self.server.clocks.error = error
        self.wait(4)
        if briefly:
            self.server.clocks.error = 0

    @rule(erase_now=st.booleans(), root=st.sampled_from([False, False, True]))
    def rotate(self, erase_now, root):
        self.server.rotate(root=root, erase_now=erase_now)
        if root:  # nodes never go back to an earlier root
            self.snapshot = None

    @rule(kem=st.sampled_from(["ML-KEM-768", "X-Wing"]))
    def set_the_fleets_kem(self, kem):
        path = self.server.folder / "server.toml"
        rest = path.read_text().partition("\n[[node]]")[0]
        path.write_text(f'{rest}\n[[node]]\nmatch = "*"\nkem = "{kem}"\n')
        self.keys.kem = kem
        self.server.restart()

    @rule(hours=st.integers(1, 2))
    def erase(self, hours):
        self.keys.erased_until = max(self.keys.erased_until, START + hours * HOUR)
        self.server.erase("pi", source="test", until=START + hours * HOUR)

    @rule()
    def forward(self):
        if self.retention:
            db = self.server.db
            start, end = cursors.position(db, "hook"), feed.settled(db)
            entries = feed.entries(db, start, end)
            query = "SELECT value FROM reading WHERE id = ?"
            self.forwarded |= {db.value(query, entry.id) for entry in entries}
            cursors.advance(db, "hook", start, end, len(entries), [])

    @rule()
    def back_up(self):
        """Hypothesis favours this step, which is slow, so a history has only a few."""
        self.backups += 1
        if self.backups > 3:
            return
        backup(self.server.folder, self.root / "backup")
        self.backed_up = set(self.counted)
        self.snapshot = deepcopy(self.keys), copy(self.server.folder, self.root / "snapshot")

    @rule(how=st.sampled_from(["restore", "older data", "snapshot"]))
    def go_back(self, how):
        if self.backed_up is None or not (self.snapshot or how == "restore"):
            return
        server = self.server
        server.stop()
        if how == "restore":
            restore(server.folder, self.root / "backup", system=server.clocks.system)
        elif how == "older data":
            copy(self.snapshot[1] / "data", server.folder / "data")
        else:
            copy(self.snapshot[1], server.folder)
            self.keys, self.snapshot_was_used = deepcopy(self.snapshot[0]), True
        if not self.card.keeps_all:
            self.card.handed_over -= self.results.came.keys()
            self.provable.clear()
        if self.image and not self.image[0].keeps_all:
            self.image[0].handed_over -= self.results.came.keys()
        self.stored, self.row_ids, self.counted = set(), {}, set(self.backed_up)
        server.restart()
