"""Times the upgrade of a large store of the first release, after killing a first attempt.

`python -m pqcity_bench.store.upgrade PYTHON [READINGS]`, where PYTHON has that release installed.
Ten million readings need about 12 GB of disk in the current folder.
"""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from pqcity_server.store import sqlite_path

from .. import units, workload

# That release's own large store, whose short observations get the shape of Toronto's instead.
_FILL = """
import re, sys, time
from pathlib import Path
from pqcity_bench import large_store
rows, short = large_store._rows, re.compile(r"printf\\('{.*")
large_store._rows = lambda *span: [short.sub(sys.argv[3], sql) for sql in rows(*span)]
large_store.fill(Path(sys.argv[1]), int(sys.argv[2]), time.time())
"""
_JSON = f"""replace(replace(replace('{workload.observation(0).decode()}',
    '1123456', printf('%09d', f.id)), '2026-02-16T21:55', strftime('%Y-%m-%dT%H:%M', f.time,
    'unixepoch')), '"result":"', '"result":"' || (f.id + s.id) % 30)"""
_ROWS = "SELECT id, node, series, observation_id, time, value, json FROM readings ORDER BY id"


def measure(release: str, readings: int) -> str:
    with TemporaryDirectory(prefix="pqcity-upgrade-", dir=".") as root:
        folder = Path(root, "server")
        path, command = sqlite_path(folder), ["-P", "-m", "pqcity", "server"]
        subprocess.run(
            [release, *command, "init", "--dir", folder], check=True, capture_output=True
        )
        subprocess.run([release, "-P", "-c", _FILL, path, str(readings), _JSON], check=True)
        old_size, old_digest = path.stat().st_size, _digest(path)
        upgrade = [sys.executable, *command, "nodes", "--dir", str(folder)]
        with subprocess.Popen(upgrade, stderr=subprocess.PIPE, text=True) as attempt:
            assert attempt.stderr
            killed_at = next(line for line in attempt.stderr if re.search(r"\d\d%", line))
            attempt.kill()
        began = time.monotonic()
        subprocess.run(upgrade, check=True, capture_output=True)
        seconds, size = time.monotonic() - began, path.stat().st_size
        if _digest(path) != old_digest:
            raise RuntimeError("the upgrade changed the readings")
    return (
        f"One attempt was killed at: {killed_at}The next took {seconds:.0f} s. {readings:,} "
        f"readings went from {units.size(old_size)} to {units.size(size)}, and are unchanged.\n"
    )


def _digest(path: Path) -> bytes:
    digest = sha256()
    with closing(sqlite3.connect(path)) as db:
        for row in db.execute(_ROWS):
            digest.update(repr(row).encode())
    return digest.digest()


if __name__ == "__main__":
    sys.stdout.write(measure(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 10_000_000))
