"""What befalls the server: crashes, a wrong clock, rotation, and going back."""

import re
from copy import deepcopy

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore

from .cards import copy
from .model import DAY

RETENTION = 2 * DAY
SIGNATURES = ["ML-DSA-44", "ML-DSA-65"]
ANCHORS = st.sampled_from(["ML-DSA-65", "ML-DSA-87", "MLDSA65-Ed25519-SHA512"])
SETTINGS = """retention_days = 2
forward = [{ type = "webhook", url = "http://127.0.0.1:9", name = "hook", spare_days = 1 }]
"""  # nothing is sent there: a target in memory takes its place


class Servers:
    def start_server(self, retention):
        self.retention, self.backed_up, self.snapshot = retention, None, None
        self.backups, self.snapshot_was_used, self.date_was_wrong = 0, False, False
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
        self.date_was_wrong |= bool(error)
        self.wait(4)
        if briefly:
            self.server.clocks.error = 0

    @rule(erase_now=st.booleans(), root=st.sampled_from([False, False, True]))
    def rotate(self, erase_now, root):
        self.server.rotate(root=root, erase_now=erase_now)
        if root:  # nodes never go back to an earlier root
            self.snapshot = None

    @rule(root=ANCHORS, identity=ANCHORS, rotates=st.booleans())
    def change_policy(self, root, identity, rotates):
        """The holder is heard only now and then, so an old root often serves beside the new."""
        path = self.server.folder / "server.toml"
        rest = re.sub(r"(?m)^\w+_signature = .*\n", "", path.read_text())
        path.write_text(f'root_signature = "{root}"\nidentity_signature = "{identity}"\n{rest}')
        self.server.restart()
        if rotates:
            self.rotate(erase_now=False, root=True)

    @rule(kem=st.sampled_from(["ML-KEM-768", "X-Wing"]))
    def set_the_fleets_kem(self, kem):
        path = self.server.folder / "server.toml"
        rest = path.read_text().partition("\n[[node]]")[0]
        path.write_text(f'{rest}\n[[node]]\nmatch = "*"\nkem = "{kem}"\n')
        self.keys.kem = kem
        self.server.restart()

    @rule(kem=st.sampled_from(["ML-KEM-1024", "X-Wing"]), signature=st.sampled_from(SIGNATURES))
    def order_trial(self, kem, signature):
        self.server.trial(["pi"], (kem, signature), messages=2)

    @rule()
    def back_up(self):
        """Hypothesis favours this step, which is slow, so a history has only a few."""
        self.backups += 1
        if self.backups > 3:
            return
        backup(self.server.folder, self.root / "backup")
        self.backed_up = set(self.counted)
        self.snapshot = deepcopy(self.keys), copy(self.server.folder, self.root / "snapshot")

    @rule(how=st.sampled_from(["restore", "older data", "snapshot"]), thief=st.booleans())
    def go_back(self, how, thief):
        if self.backed_up is None or not (self.snapshot or how == "restore"):
            return
        server, revoked = self.server, None
        if how == "snapshot":
            self.hear_holder()
        server.stop()
        if how == "restore":
            restore(server.folder, self.root / "backup", system=server.clocks.system)
        elif how == "older data":
            copy(self.snapshot[1] / "data", server.folder / "data")
        else:
            copy(self.snapshot[1], server.folder)
            then, self.snapshot_was_used = self.snapshot[0], True
            if then.active != self.keys.active:  # and a later card is unknown to the snapshot
                revoked, self.keys.active = then.active, None
            self.keys.kem = then.kem
        if not self.card.keeps_all:
            self.card.handed_over -= self.results.came.keys()
            self.provable.clear()
        if self.image and not self.image[0].keeps_all:
            self.image[0].handed_over -= self.results.came.keys()
        self.stored, self.row_ids, self.counted = set(), {}, set(self.backed_up)
        server.restart()
        if revoked and thief and not self.date_was_wrong:  # or its reading would only be named
            self.revoked_card_sends(revoked)
        if how == "snapshot":
            self.hear_holder()
            is_told = any(kind.startswith("snapshot") for kind in server.troubles())
            assert is_told or not revoked or self.date_was_wrong, "nobody is told"
