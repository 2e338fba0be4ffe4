"""What the store grows by for each reading, after a default node has delivered a file of them."""

import subprocess
import sys
from hashlib import blake2b

from pqcity_server.store import open_store

from .. import workload
from ..testbed import TemporaryServer, serving


def bytes_a_reading(readings: int, *, alike: bool = True, one_a_batch: bool = False) -> float:
    """Unless the readings are `alike`, each has a member that no other has."""
    with serving() as server:
        with (log := (folder := server.enrol("node")) / "log.jsonl").open("wb") as file:
            for row in workload.observations(readings):
                own = b',"parameters":{"trace":"%s"}' % blake2b(row).hexdigest()[:16].encode()
                file.write(row[:-1] + own * (not alike) + b"}\n")
        if one_a_batch:
            (folder / "node.toml").write_text("batch_size = 1\n")
        empty, _ = _size_and_count(server)
        flags = "--once", "--dir", str(folder), "--source", str(log)
        command = [sys.executable, "-P", "-m", "pqcity", "node", "run", *flags]
        subprocess.run(command, capture_output=True, check=True)
        size, stored = _size_and_count(server)
    if stored != readings:
        raise RuntimeError(f"the server stored {stored} readings")
    return (size - empty) / readings


def _size_and_count(server: TemporaryServer) -> tuple[int, int]:
    with open_store(server.folder, read_only=True) as db:
        return db.size(), db.value("SELECT count(*) FROM readings WHERE proved = 1")
