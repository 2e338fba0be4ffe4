"""The node's real service, measured in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from threading import Event
from time import perf_counter

import msgspec

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.inputs.base.source import Source
from pqcity_node.inputs.sensorthings import SensorThingsInput
from pqcity_node.outbox.sink import Sink
from pqcity_node.readings.items import Item
from pqcity_node.service import Service
from pqcity_node.settings.config import NodeConfig

from .. import machine, workload

PAGE = 1000


class Job(msgspec.Struct):
    readings: int
    batch_size: int = 0  # 0 sends one at a time, each after the receipt of the last
    start: int = 0


class Result(msgspec.Struct):
    seconds: float
    peak_kb: int
    latencies: list[float]


def measure(folder: Path, job: Job) -> Result:
    """With a batch size, the node reads saved pages, and the clock runs from before it connects
    and syncs until it holds the last receipt."""
    with (folder / "pages.jsonl").open("wb") as file:
        for start in range(0, job.readings, PAGE):
            file.write(workload.page(min(PAGE, job.readings - start), job.start + start) + b"\n")
    command = [sys.executable, "-P", "-m", __name__, str(folder), msgspec.json.encode(job).decode()]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return msgspec.json.decode(done.stdout, type=Result)


def item(observation: bytes) -> Item:
    facts = interpret(observation)
    return Item(Record(Kind.READING, "", observation), facts.key, facts.time)


class _OneAtATime:
    name = "bench"

    def __init__(self, job: Job) -> None:
        self.receipted, self._job = Event(), job
        self.latencies: list[float] = []

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        for observation in workload.observations(self._job.readings + 1, self._job.start):
            self.receipted.clear()
            start = perf_counter()
            sink.capture(self.name, [item(observation)])
            self.receipted.wait()
            self.latencies.append(perf_counter() - start)
        del self.latencies[0]  # it waited for the connection and the sync


def _run(folder: Path, job: Job) -> Result:
    config = NodeConfig(
        kem=workload.KEM, signature=workload.SIGNATURE, batch_size=job.batch_size or 1
    )
    single = _OneAtATime(job)
    saved = SensorThingsInput(url="pages.jsonl", name="bench")
    source: Source = saved.open(folder) if job.batch_size else single
    service = Service(folder, lambda: config, [source])
    if not job.batch_size:
        service.sender.watch = lambda *_: single.receipted.set()
    start = perf_counter()
    service.run(once=True)
    return Result(perf_counter() - start, machine.peak_kb(os.getpid()), single.latencies)


if __name__ == "__main__":
    result = _run(Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=Job))
    sys.stdout.buffer.write(msgspec.json.encode(result))
