"""A seeded state machine: the network drops, repeats and reorders, and either side may crash."""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec import structs

from pqcity_core.protocol.frames import Type
from support.simulator import Server, reading

anywhere = st.integers(0, 50)


class History(RuleBasedStateMachine):
    @initialize(mode=st.sampled_from(["channel", "channel", "message"]))
    def enrol(self, mode):
        self.folder = tempfile.TemporaryDirectory()
        self.server = Server(Path(self.folder.name))
        self.node = self.server.enrol("pi", mode=mode, batch_size=2, checkpoint_interval=60)
        self.truth, self.up, self.down, self.nonces = {}, [], [], set()
        self.capture([(0, 0), (1, 0)], "a")
        self.calm()

    @rule(
        rows=st.lists(st.tuples(anywhere, anywhere), min_size=1, max_size=6),
        source=st.sampled_from("ab"),
    )
    def capture(self, rows, source):
        self.node.capture(*(reading(id, value + 1) for id, value in rows), source=source)
        self.truth |= {(source, str(id)): value + 1 for id, value in rows}
        self.send(0)

    @rule(seconds=st.sampled_from([0, 5, 400, 90_000]))
    def send(self, seconds):
        self.node.now += seconds
        for frame in self.node.poll():
            if frame.startswith(Type.CHANNEL.prefix):
                assert frame[:11] not in self.nonces, "a channel's counter was used twice"
                self.nonces.add(frame[:11])
            self.up.append(frame)

    @precondition(lambda self: self.up)
    @rule(at=anywhere, repeat=st.booleans())
    def deliver_up(self, at, repeat):
        at %= len(self.up)
        self.down.append(self.server.exchange(self.up[at] if repeat else self.up.pop(at)))

    @precondition(lambda self: self.down)
    @rule(at=anywhere, repeat=st.booleans())
    def deliver_down(self, at, repeat):
        at %= len(self.down)
        self.node.receive(self.down[at] if repeat else self.down.pop(at))

    @rule(at=anywhere, upward=st.booleans())
    def drop(self, at, upward):
        if frames := self.up if upward else self.down:
            del frames[at % len(frames)]

    @rule()
    def calm(self):
        """A spell of good network, so that channels get opened and used."""
        for _ in range(3):
            self.send(3)
            while self.up:
                self.node.receive(self.server.exchange(self.up.pop(0)))

    @rule(other_mode=st.booleans())
    def crash_node(self, other_mode):
        if other_mode:
            mode = "message" if self.node.config.mode == "channel" else "channel"
            self.node.config = structs.replace(self.node.config, mode=mode)
        self.node.restart()

    @rule()
    def crash_server(self):
        self.server.restart()

    @rule(erase=st.booleans())
    def rotate(self, erase):
        self.server.rotate(erase_now=erase)

    @invariant()
    def all_that_the_node_has_let_go_is_stored(self):
        if not self.node.outbox.backlog():
            assert self.stored() == self.truth

    def stored(self):
        rows = self.server.db.rows("SELECT source, observation_id, value FROM readings")
        assert len(rows) == len({row[:2] for row in rows})
        return {row[:2]: row[2] for row in rows}

    def teardown(self):
        if hasattr(self, "server"):
            with self.folder:
                self.node.drain()
                assert self.stored() == self.truth
                assert self.server.count("versions WHERE proved = 0") == 0
                self.server.close()


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=40, stateful_step_count=50)
