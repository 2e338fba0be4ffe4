"""Files that releases have written. Every later release must read them."""

from pathlib import Path

import pytest

from pqcity_core.protocol.proof import verify
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import find_reading, prove
from pqcity_server.recovery.restore import restore
from pqcity_server.store import open_store

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("frozen/*/fingerprint"))
READING = b'{"@iot.id": 7, "phenomenonTime": "2023-11-14T22:13:27+00:00", "result": 7}'


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_its_proofs_verify_and_its_backup_restores(release, tmp_path):
    root = bytes.fromhex((release / "fingerprint").read_text())
    assert restore(tmp_path, release / "city.backup").active == 1
    audit = Audit(tmp_path)
    assert (list(audit.findings()), audit.proved) == ([], 26)
    with open_store(tmp_path, read_only=True) as db:
        assert db.row("SELECT count(*), sum(value) FROM readings") == (24, 2 * 166)
    for node in ("message", "channel"):
        proved = verify((release / f"{node}.proof").read_bytes(), root)
        assert (proved.node, proved.readings[0].leaf.body) == (node, READING)
        again = verify(prove(tmp_path, find_reading(tmp_path, node, "7")), root)
        assert again.readings[0].leaf == proved.readings[0].leaf
        assert bool(again.readings[0].revoked) == (node == "message")
