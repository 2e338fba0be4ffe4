"""The network loses, repeats and reorders frames, and time passes."""

import json

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_core.protocol.compact import HEAD_BYTES
from pqcity_core.protocol.frames import Type

from .model import DAY
from .remote import LOGGED

anywhere = st.integers(0, 20)


class Network:
    def start_network(self):
        self.up, self.down, self.sealed = [], [], {}

    @rule(seconds=st.sampled_from([0, 5, 400]))
    def send(self, seconds):
        self.wait(seconds)
        for frame in self.poll():
            if frame.startswith(Type.COMPACT.prefix):
                first = self.sealed.setdefault(frame[:HEAD_BYTES], frame)
                assert first == frame, "a channel's counter was used twice"
            self.up.append((self.card.name, frame))

    @rule(at=anywhere, repeat=st.booleans())
    def deliver_up(self, at, repeat):
        if self.up:
            at %= len(self.up)
            self.down.append(self.exchange(*(self.up[at] if repeat else self.up.pop(at))))

    @rule(at=anywhere, repeat=st.booleans())
    def deliver_down(self, at, repeat):
        if self.down:
            at %= len(self.down)
            self.node.receive(self.down[at] if repeat else self.down.pop(at))

    @rule(reconnect=st.booleans())
    def lose_all(self, reconnect):
        self.up, self.down = [], []
        if reconnect:
            self.node.sender.reconnected()

    @rule(beat=st.booleans())
    def calm(self, beat):
        """A spell of good network. What was on its way before stays there."""
        held, self.up = self.up, []
        if beat:
            self.beat()
        for seconds in (3, 3, 60, 3):
            self.send(seconds)
            while self.up:
                self.node.receive(self.exchange(*self.up.pop(0)))
        self.up = held

    @rule(days=st.sampled_from([1, 3, 8]))
    def days_pass(self, days):
        self.wait(days * DAY)

    def wait(self, seconds):
        self.node.now += seconds
        if seconds:
            self.server.run_for(seconds)

    def beat(self):
        status = {"version": "0", "clock": self.node.session.clock()}
        self.node.sender.beat(json.dumps(status).encode())

    def exchange(self, card, frame):
        assert LOGGED.encode() not in frame, "a log travels in the clear"
        before = self.server.count("timings")
        answer = self.server.exchange(frame)
        if card != self.keys.active:
            assert self.server.count("timings") == before, "a card spoke that may not"
        self.look()
        return answer
