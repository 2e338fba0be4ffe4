"""The size of the store for each reading, after a default node has delivered a file of them.

The first release can run this file too, so it uses only what both have.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import blake2b
from pathlib import Path

from pqcity_bench import workload
from pqcity_bench.testbed import serving


def bytes_a_reading(python: Path | str, readings: int, *, alike: bool) -> float:
    """Unless the readings are `alike`, each has a member that no other has."""
    command = [str(python), "-P", __file__, str(readings), str(+alike)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _measure(readings: int, alike: bool) -> float:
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


if __name__ == "__main__":
    sys.stdout.write(str(_measure(int(sys.argv[1]), sys.argv[2] == "1")))
