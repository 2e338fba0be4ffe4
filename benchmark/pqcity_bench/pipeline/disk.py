"""The size of the store for each reading, after a default node has delivered a file of them."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import blake2b

from .. import workload
from ..testbed import serving


def bytes_a_reading(readings: int, *, alike: bool) -> float:
    """Unless the readings are `alike`, each has a member that no other has."""
    with serving() as bed:
        with (log := (folder := bed.enrol("node")) / "log.jsonl").open("wb") as file:
            for row in workload.observations(readings):
                own = b',"parameters":{"trace":"%s"}' % blake2b(row).hexdigest()[:16].encode()
                file.write(row[:-1] + own * (not alike) + b"}\n")
        flags = "--once", "--dir", str(folder), "--source", str(log)
        command = [sys.executable, "-P", "-m", "pqcity", "node", "run", *flags]
        subprocess.run(command, capture_output=True, check=True)
        with closing(sqlite3.connect(bed.folder / "data" / "telemetry.db")) as db:
            size, stored = db.execute(
                "SELECT page_count * page_size, (SELECT count(*) FROM readings WHERE proved)"
                " FROM pragma_page_count, pragma_page_size"
            ).fetchone()
    if stored != readings:
        raise RuntimeError(f"the server stored {stored} readings")
    return float(size / readings)
