"""Runs a SensorThings or file source against any outbox."""

from pathlib import Path
from threading import Event

from pqcity_node.sources import SourceConfig, open_source


def read_once(outbox, url, **settings):
    open_source(SourceConfig(url=str(url), **settings), Path.cwd()).run(outbox, Event(), once=True)


def kinds(outbox):
    """The series and kind of each waiting record, in order."""
    batches = [outbox.take(sequence) for sequence, _ in outbox.ready(10**6, flush=True)]
    return [(record.series, record.kind) for batch in batches for record in batch.records]
