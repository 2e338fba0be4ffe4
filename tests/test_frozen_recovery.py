"""Files that releases have written. Every later release must read them."""

from pathlib import Path

import pytest

from pqcity_core.protocol.proof import verify
from pqcity_server import registry
from pqcity_server.evidence import Audit, find_reading, prove
from pqcity_server.recovery.restore import restore

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("frozen/*/fingerprint"))
READING = b'{"@iot.id": 7, "phenomenonTime": "2023-11-14T22:13:27+00:00", "result": 7}'


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_its_proofs_verify_and_its_backup_restores(release, tmp_path):
    root = bytes.fromhex((release / "fingerprint").read_text())
    assert restore(tmp_path, release / "city.backup").standing == 1
    audit = Audit(tmp_path)
    assert (list(audit.findings()), audit.proved) == ([], 26)
    with registry.open_database(tmp_path, read_only=True) as db:
        assert db.row("SELECT count(*), sum(value) FROM readings") == (24, 2 * 166)
    for node in ("message", "channel"):
        proved = verify((release / f"{node}.proof").read_bytes(), root)
        assert (proved.node, proved.reading.body) == (node, READING)
        assert verify(prove(tmp_path, find_reading(tmp_path, node, "7")), root) == proved
