"""What befalls the node: crashes, edits, a wrong clock, a new card, an old image, a thief."""

import shutil
from copy import deepcopy

from hypothesis import strategies as st
from hypothesis.stateful import rule
from msgspec import structs

from pqcity_node.inputs.threads import SourceThreads
from pqcity_node.outbox.settings import OutboxConfig
from pqcity_node.settings.reloading import Reloader
from support.simulator import Node, reading
from support.updating import UpdatingNode

from .model import DAY, SERVICE, Card
from .releases import KEY

MODES = st.sampled_from([None, None, "channel", "message"])
OUTBOXES = st.sampled_from(
    [OutboxConfig()] * 3 + [OutboxConfig(0.12, 0.005, full) for full in ("pause", "drop-oldest")]
)


class Cards:
    def start_cards(self, **settings):
        self.cards, self.image, self.stolen, self.imaged = 0, None, None, False
        self.was_short_of_room = False
        self.enrol(**settings)

    def enrol(self, **settings):
        self.cards += 1
        folder = self.root / f"card-{self.cards}"
        settings |= {"batch_size": 3, "checkpoint_interval": 300, "trial_mb_a_month": 0.1}
        self.node = self.server.enrol(
            "pi", folder, self.cards > 1, UpdatingNode, key=KEY, **settings
        )
        self.card, self.keys.active = Card(self.cards), self.cards
        self.unsynced, self.provable = set(), set()
        self.receipted = set()  # the sequences for which this card has noted a receipt
        self.start_node()

    def start_node(self):
        node, own, note_receipts = self.node, self.node.config, self.node.outbox.settle

        def settle(outcomes, sent):
            note_receipts(outcomes, sent)
            self.receipted |= outcomes.keys()

        node.outbox.settle = settle
        self.card.keeps_all &= own.outbox == OutboxConfig()
        self.was_short_of_room |= not self.card.keeps_all
        parts = SourceThreads(node.folder, [], []), node.sender, node.outbox
        self.reloader = Reloader(node.credentials, lambda: own, list, *parts)
        self.start_examiner()

    def poll(self, flush=False):
        self.reloader.follow_server()
        self.examined.tick()
        return self.node.poll(flush)

    @rule(mode=MODES, outbox=OUTBOXES, edit=st.booleans())
    def crash_node(self, mode, outbox, edit):
        if edit:
            self.node.config = structs.replace(self.node.config, mode=mode, outbox=outbox)
        if self.imaged and not self.node.session.suite:
            # No clock can tell what an old image captured just now from what it held already.
            self.unordered |= {self.results.id_of[result] for result in self.unsynced}
        self.node.restart()
        self.start_node()

    @rule(error=st.sampled_from([0, 0, 30 * DAY, -20_000 * DAY]))
    def set_nodes_clock(self, error):
        self.node.clock_error = error

    @rule()
    def new_card(self):
        self.stolen = self.card.name, self.node.folder
        self.node.outbox.close()
        self.enrol(mode=self.node.config.mode, outbox=self.node.config.outbox)
        query = "SELECT max(time) FROM readings WHERE CAST(observation_id AS INTEGER) >= ?"
        if newest := self.server.db.value(query, SERVICE):
            self.card.follows = {1: newest}

    @rule()
    def take_image(self):
        self.image = deepcopy(self.card), copy(self.node.folder, self.root / "image")

    @rule()
    def put_image_back(self):
        if self.image and self.image[0].name == self.card.name:
            self.node.outbox.close()
            self.card, self.imaged = deepcopy(self.image[0]), True
            self.unsynced, self.provable = set(), set()
            copy(self.image[1], self.node.folder)
            self.node.restart()
            self.start_node()

    @rule()
    def revoke(self):
        if self.keys.active:
            self.server.revoke("pi")
            self.keys.active = None

    @rule(edit_tables=st.booleans())
    def thief_tries_an_old_card(self, edit_tables):
        if self.stolen and self.stolen[0] != self.keys.active:
            thief = Node(self.server, self.stolen[1])
            if edit_tables:
                identity = thief.credentials.identity.public.id
                self.server.db.change("UPDATE node SET identity = ?, revoked = NULL", identity)
            thief.config.outbox = OutboxConfig()
            thief.capture(reading(1))
            for _ in range(3):
                for frame in thief.poll(flush=True):
                    thief.receive(self.exchange(self.stolen[0], frame))
            thief.outbox.close()
            self.server.restart()


def copy(folder, to):
    shutil.rmtree(to, ignore_errors=True)
    return shutil.copytree(folder, to)
