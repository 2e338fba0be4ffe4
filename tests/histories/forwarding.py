"""The real forwarder, and a target in memory that takes all, some or none of what it is sent."""

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_server.publish.forward.forwarder import Forwarder
from pqcity_server.publish.forward.sender import Failed, Outcome

DISLIKED = 3  # a choosy target refuses the results that this divides


class Target:
    def __init__(self, mood, taken, disliked):
        self.mood, self.taken, self.disliked = mood, taken, disliked

    def send(self, items):
        for item in items:
            result = item.reading.value
            if self.mood == "down":
                raise Failed("no answer")
            if self.mood == "choosy" and result % DISLIKED == 0:
                self.disliked.add(result)
                yield Outcome([item], "HTTP 422")
            elif self.mood == "refuses all":
                yield Outcome([item], "HTTP 400")
            else:
                self.taken.add(result)
                yield Outcome([item])

    def close(self):
        pass


class Forwarding:
    def start_forwarding(self):
        self.forwarded, self.disliked = set(), set()

    @rule(mood=st.sampled_from(["takes all", "takes all", "choosy", "refuses all", "down"]))
    def forward(self, mood):
        server = self.server
        for target in server.authority.config.forward:
            forwarder = Forwarder(server.folder, target)
            forwarder._sender = Target(mood, self.forwarded, self.disliked)
            try:
                while forwarder.step(server.db):
                    pass
            except Failed as error:
                assert mood != "takes all"
                forwarder.note_failure(server.db, error)

    def all_is_forwarded(self):
        """Only what the target itself disliked may be skipped."""
        self.forward("takes all")
        if self.retention:
            due = set(self.server.values().values()) - self.disliked
            assert due <= self.forwarded, "not forwarded"
