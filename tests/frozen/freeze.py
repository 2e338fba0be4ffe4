"""Freezes this release's formats: `PYTHONPATH=tests python tests/frozen/freeze.py FOLDER`.

Run it once for each new format, into a new folder. What an earlier release froze never changes.
The keys in these folders were made for them, and protect nothing.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from pqcity_core.protocol.records import Kind, Record
from pqcity_node.enrol import enrol
from pqcity_server.control import registry
from support.simulator import Server, reading


def freeze(root, out):
    server = Server(root)
    server.configure("rotate_days = 1e9")
    node = server.enrol("pi", mode="channel", batch_size=2)
    node.capture(reading(1, 10), reading(2, 20), reading(1, 11))
    node.capture(Record(Kind.SERIES, "1", b'{"name":"Square","unit":"\xc2\xb0C"}'))
    node.sender.beat(b'{"version":"1.0.0","backlog":3}')
    node.drain()
    waiting = server.enrol("waiting")
    waiting.drain()
    waiting.capture(reading(9, 90))
    (token,) = registry.invite(server.folder, ["new"], hours=1e6)
    node.restart()
    sync, terms = node.settle()
    waiting.outbox.close()
    server.db.change("VACUUM")
    server.db.value("PRAGMA wal_checkpoint(TRUNCATE)")
    with tempfile.TemporaryDirectory() as state:
        for folder in (server.folder, waiting.folder):
            skip = shutil.ignore_patterns("*-wal", "*-shm")
            shutil.copytree(folder, Path(state, folder.name), ignore=skip)
        shutil.make_archive(out / "folders", "gztar", state)

    # From here on, frames that the frozen server has not seen.
    node.capture(*(reading(id, 10 * id) for id in range(3, 7)))
    batches = node.settle() + node.step(flush=True)
    node.restart()
    enrolment = []
    enrol(root / "new", token, lambda frame: enrolment.append(frame) or server.exchange(frame))
    frames = {
        "token": token.text(),
        "answered sync": [sync.hex(), terms.hex()],
        "batches and receipts": [frame.hex() for frame in batches],
        "sync, hello and enrol": [frame.hex() for frame in (*node.poll(), *enrolment)],
    }
    (out / "frames.json").write_text(json.dumps(frames, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        freeze(Path(temporary), Path(sys.argv[1]).resolve())
