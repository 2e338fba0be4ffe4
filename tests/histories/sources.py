"""The node's three sources: a sensor, a log and a SensorThings service."""

import json
from threading import Event

from hypothesis import strategies as st
from hypothesis.stateful import rule

from pqcity_node.inputs.sensorthings import SensorThingsInput
from pqcity_node.outbox.sink import OutboxFull
from support.city import observation
from support.sensorthings import NOW
from support.simulator import reading

from .model import DAY, HOUR, LOG, SENSOR, SERVICE, time_of

few = st.lists(st.integers(0, 9), min_size=1, max_size=4)


class GivesUp(Event):
    """A source that would wait for room stops instead, as it does when its node stops."""

    def wait(self, timeout=None):
        if timeout is None or timeout > 0:
            self.set()
        return self.is_set()


class Sources:
    def start_sources(self):
        self.log, self.logs, self.torn = self.root / "log.jsonl", [{}], False
        self.datastreams, self.date_error = [1], 0

    @rule(ids=few)
    def sense(self, ids):
        """An id that has come before makes a correction."""
        self.hand_over([SENSOR + id for id in ids])
        self.send(0)

    @rule()
    def flood(self):
        for _ in range(8):
            self.hand_over([SENSOR + 10 + len(self.results.id_of)], padding=4000)

    def hand_over(self, ids, padding=0):
        results = [self.results.new(id) for id in ids]
        pairs = zip(ids, results, strict=True)
        try:
            self.node.capture(*(reading(id, r, time_of(id), padding=padding) for id, r in pairs))
        except OutboxFull:
            assert self.node.outbox.backlog(), "paused, with nothing to wait for"
        else:
            self.took(results)

    @rule(ids=few, tear=st.booleans(), read=st.booleans())
    def write_log(self, ids, tear, read):
        with self.log.open("a") as file:
            file.write("\n" * self.torn)
            for id in (LOG + 10 * len(self.logs) + id for id in ids):
                self.logs[-1][id] = result = self.results.new(id)
                print(json.dumps(observation(id, result, time_of(id))), file=file)
            file.write('{"@iot.id": 1, "resu' * tear)
        self.torn = tear
        if read:
            self.read_log()

    @rule()
    def rotate_log(self):
        if self.log.exists():
            self.log.replace(f"{self.log}.1")
            self.logs.append({})
            self.torn = False

    def read_log(self):
        if self.log.exists() and self.read(url=str(self.log)):
            if self.card.log == len(self.logs) - 1:
                self.took(self.logs[-2].values())
            self.took(self.logs[-1].values())
            self.card.log = len(self.logs)

    @rule(read=st.booleans())
    def observe(self, read):
        self.wait(5)
        for datastream in (1, 2):
            id = SERVICE + len(self.service.rows)
            self.service.put(id, self.service_time() - 1, self.results.new(id), datastream)
        if read:
            self.poll_service()

    @rule(error=st.sampled_from([0, 3000 * DAY]), datastreams=st.sampled_from([[1], [1, 2]]))
    def edit_source(self, error, datastreams):
        self.date_error, self.datastreams = error, max(self.datastreams, datastreams)
        self.poll_service()

    def service_time(self):
        return NOW + self.server.clocks.passed

    def poll_service(self):
        if not self.service.rows:  # and so no Datastream
            return
        self.service.now = self.service_time() + self.date_error
        if self.read(url=self.service.url, datastreams=self.datastreams) and not self.date_error:
            follows = self.card.follows
            for datastream in self.datastreams:
                follows.setdefault(datastream, self.service_time() - HOUR * (not follows))
            rows = self.service.rows.values()
            self.took(row[3] for row in rows if row[1] > follows.get(row[4], row[1]))

    def read(self, **settings):
        """Whether the source came to its end."""
        source = SensorThingsInput(**settings).open(self.root)
        source.run(self.node.outbox, stop := GivesUp(), once=True)
        return not stop.is_set()
