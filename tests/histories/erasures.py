"""The operator erases, readings keep coming, and a second node holds the ledger copy."""

import math

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_node.outbox.sink import OutboxFull
from support.simulator import Node, reading

from .cards import copy
from .model import DAY, HOUR, LIVE, LOG, LOGGER, SENSOR, START, time_of

IN_2099 = 4_070_908_800


class Erasures:
    def start_holder(self):
        self.holder = self.server.enrol("holder", mode=None)
        self.hear_holder()

    def hear_holder(self):
        """One heartbeat, and whatever its answer leads to."""
        holder = self.holder
        holder.sender.beat(b"{}")
        for _ in range(6):
            holder.now += 300
            holder.settle()
        self.server.upkeep()

    @rule(hours=st.integers(1, 2))
    def erase(self, hours):
        """The node's old readings, from all of its sources."""
        until = START + hours * HOUR
        if any(SENSOR <= id < LOG and time_of(id) < until for id in self.counted):
            self.keys.erased_until = max(self.keys.erased_until, until)
        self.keys.erased_ids |= {id for id in self.counted if LOGGER <= id < LIVE}
        self.server.erase("pi", until=until)

    @rule(until=st.sampled_from([None, IN_2099]))
    def erase_the_sensor(self, until):
        """Those of its live readings that are on their way may be stored or barred."""
        if any(LIVE <= id < LOG for id in self.counted):
            live = {result for result, id in self.results.id_of.items() if LIVE <= id < SENSOR}
            self.keys.erased_until = math.inf
            self.keys.erased_ids |= {id for id in self.counted if LIVE <= id < SENSOR}
            self.may_be_barred |= live
            self.server.erase("pi", source="test", until=until)

    @rule()
    def sense_live(self):
        """A reading of the sensor that is dated now, and so after every erasure."""
        self.wait(120)
        result = self.hand_over_one(LIVE, self.server.clocks.true_time(), "test")
        if self.imaged:  # an old image's batches can rank below what an erasure took
            self.may_be_barred.add(result)

    @rule()
    def add_a_logger(self):
        """A new source, whose reading is older than every erasure."""
        self.hand_over_one(LOGGER, START - DAY, f"logger {len(self.results.id_of)}")

    def hand_over_one(self, first_id, time, source):
        id = first_id + sum(
            first_id <= each < first_id + 100 for each in self.results.id_of.values()
        )
        result = self.results.new(id)
        try:
            self.node.capture(reading(id, result, time), source=source)
        except OutboxFull:
            return result
        self.took([result])
        self.send(0)
        return result

    def revoked_card_sends(self, card):
        """To a server that has gone back, and has yet to hear the holder."""
        thief = Node(self.server, copy(self.root / f"card-{card}", self.root / "thief"))
        while not (suite := thief.session.suite) and not thief.session.refusal:
            thief.now += 300
            thief.receive(self.server.exchange(thief.session.poll(thief.now)))
        if suite:
            made_up = [reading(1, -1, START - 2 * DAY)]
            batch = Batch("test", suite.epoch, 2**40, bytes(16), made_up)
            self.server.exchange(message.seal(batch, suite).frame)
        thief.outbox.close()
