"""The peak resident memory of a real node process, with TLS to its broker and to its source."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from time import monotonic, sleep

from pqcity_broker.supervisor import tied
from pqcity_core.disk.config import quote
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.outbox import Outbox
from pqcity_node.readings.items import Item
from pqcity_node.settings import config
from pqcity_server.store import open_store

from .. import machine, workload
from ..testbed import TemporaryServer, serving
from . import metering

STALL_SECONDS = 120
CASES = {"draining a backlog": False, "reading an HTTPS source, and sending": True}


def table(sizes: tuple[int, ...]) -> Iterator[str]:
    yield "| Peak memory of a node | " + " | ".join(f"{n:,} readings" for n in sizes) + " |"
    yield "|---|" + "--:|" * len(sizes)
    for case, polls in CASES.items():
        yield f"| {case} | " + " | ".join(f"{peak(n, polls) / 1e6:.1f} MB" for n in sizes) + " |"


def peak(count: int, polls: bool) -> int:
    """In bytes, by the time that the server has stored `count` readings."""
    with serving() as server, ExitStack() as stack:
        node = server.enrol("bench")
        stack.enter_context(closing(metering.meter_broker(node)))
        if not polls:
            _fill(node, count)
        else:
            service = stack.enter_context(closing(metering.Source(count, node)))
            (node / config.FILE).write_text(
                f'[[source]]\nurl = "{service.url}"\nsince = "all"\n'
                f"ca_file = {quote(str(service.ca_file))}\n"
            )
        command = [sys.executable, "-P", "-m", "pqcity", "node", "run", "--dir", str(node)]
        log = stack.enter_context((node / "log").open("wb"))
        process = stack.enter_context(subprocess.Popen(tied(command), stderr=log))
        stack.callback(process.kill)
        if not _arrives(server, count, process):
            last = (node / "log").read_text().strip().rpartition("\n")[2]
            raise PqcityError(f"the node did not deliver all its readings ({last})")
        return 1024 * machine.peak_kb(process.pid)


def _fill(node: Path, count: int) -> None:
    with closing(Outbox(node, config.load(node))) as outbox:
        for start in range(0, count, 10_000):
            bodies = workload.observations(min(10_000, count - start), start)
            outbox.capture("bench", [Item(Record(Kind.READING, "1", body)) for body in bodies])


def _arrives(server: TemporaryServer, count: int, process: "subprocess.Popen[bytes]") -> bool:
    stored, moved = 0, monotonic()
    with open_store(server.folder, read_only=True) as db:
        while stored < count and process.poll() is None and monotonic() < moved + STALL_SECONDS:
            sleep(0.25)
            if stored != (stored := db.value("SELECT coalesce(sum(readings), 0) FROM timings")):
                moved = monotonic()
    return stored >= count
