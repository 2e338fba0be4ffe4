"""Runs a SensorThings or file source against any outbox, in real or simulated time."""

import time
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from unittest.mock import patch

from pqcity_node.inputs.sensorthings import SensorThingsInput, address, client, poller


def read_once(outbox, url, **settings):
    SensorThingsInput(url=str(url), **settings).open(Path.cwd()).run(outbox, Event(), once=True)


def kinds(outbox):
    """The series and kind of each waiting record, in order."""
    batches = [outbox.take(sequence) for sequence in outbox.ready(10**6, flush=True)]
    return [(record.series, record.kind) for batch in batches for record in batch.records]


def poll_remotely(outbox, service, seconds, on_wait, url=None, **settings):
    """Polls `service` as if it were not on loopback, while `seconds` pass on its clock and the
    node's. `on_wait(source, seconds)` is called after each jump of the clocks."""
    end = service.now + seconds

    class Stop(Event):
        def wait(self, timeout=None):
            if timeout > 0:
                service.now += timeout
                on_wait(source, timeout)
            if service.now >= end:
                self.set()
            return self.is_set()

    clock = SimpleNamespace(monotonic=lambda: service.now, time=time.time)
    with (
        patch.object(address, "is_loopback", lambda host: False),
        patch.object(poller, "monotonic", clock.monotonic),
        patch.object(client, "time", clock),
    ):
        source = SensorThingsInput(url=url or service.url, **settings).open(Path.cwd())
        source.run(outbox, Stop(), once=False)
