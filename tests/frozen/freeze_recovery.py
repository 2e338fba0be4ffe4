"""Freezes a backup and proofs of this release.

    PYTHONPATH=tests python tests/frozen/freeze_recovery.py tests/frozen/NUMBER

Add a folder when a format or the schema changes, and never remake one that has been released.
The keys in it guard nothing.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pqcity_server.control import registry, roots
from pqcity_server.evidence import find_reading, prove
from pqcity_server.recovery.backup import backup
from support.simulator import Server, reading

out = Path(sys.argv[1])
out.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as root, closing(Server(Path(root))) as server:
    server.configure('device = "frozen"')
    for mode in ("message", "channel"):
        node = server.enrol(mode, mode=mode, batch_size=5, device="frozen")
        node.capture(*map(reading, range(12)), reading(0, 100))
        node.drain()
    registry.revoke(server.db, "message")
    first, _ = roots.roll_over(server.folder, server.db).fingerprints
    (out / "fingerprint").write_text(first.hex() + "\n")
    for mode in ("message", "channel"):
        proof = prove(server.folder, find_reading(server.folder, mode, "7"))
        (out / f"{mode}.proof").write_bytes(proof)
    backup(server.folder, out / "city.backup")
