"""A real outbox for testing sources, and what the server would make of its contents."""

import json
import threading
import time
from contextlib import contextmanager

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind
from pqcity_node.inputs.sensorthings import SensorThingsInput
from pqcity_node.outbox import Outbox
from pqcity_node.settings.config import NodeConfig


class Captured(Outbox):
    def __init__(self, folder):
        super().__init__(folder, NodeConfig())
        self.folder = folder

    def once(self, url, **settings):
        source = SensorThingsInput(url=str(url), **settings).open(self.folder)
        source.run(self, threading.Event(), once=True)

    @contextmanager
    def running(self, url, **settings):
        with self.serving(SensorThingsInput(url=str(url), **settings).open(self.folder)):
            yield

    @contextmanager
    def serving(self, source):
        stop = threading.Event()
        thread = threading.Thread(target=source.run, args=(self, stop, False))
        thread.start()
        try:
            yield
            assert thread.is_alive()
        finally:
            stop.set()
            thread.join()

    def records(self, kind=Kind.READING):
        batches = [self.take(sequence) for sequence in self.ready(10**6, flush=True)]
        return [(b.source, record) for b in batches for record in b.records if record.kind == kind]

    def bodies(self):
        return [record.body for _, record in self.records()]

    def current(self):
        """The latest body under each identity."""
        return {(s, r.series, interpret(r.body).key): r.body for s, r in self.records()}

    def results(self):
        return {key[1:]: json.loads(body).get("result") for key, body in self.current().items()}

    def series(self):
        return {record.series: json.loads(record.body) for _, record in self.records(Kind.SERIES)}

    def errors(self):
        return self.summary().errors


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
