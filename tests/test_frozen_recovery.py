"""Files that releases have written. Every later release must read them."""

import json
from pathlib import Path

import pytest

from pqcity_core.protocol.proof import Selection, verify
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import prove
from pqcity_server.recovery.restore import restore
from pqcity_server.store import open_store
from support.evidence import find_reading

FROZEN = Path(__file__).parent / "frozen"
RELEASES = sorted(path.parent for path in FROZEN.glob("*/fingerprint"))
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


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_proofs_of_format_2_show_all_that_they_showed(release):
    root = bytes.fromhex((release / "fingerprint").read_text())
    for name in ("message", "channel", "range"):
        proved = verify((release / f"{name}.proof").read_bytes(), root)
        for each in proved.readings:
            assert (each.algorithm, each.name, each.unit) == ("ML-DSA-65", "Square", "°C")
            assert each.received <= proved.countersigned
            assert bool(each.revoked) == (name == "message")
    assert proved.node == "channel"
    as_of = proved.selection.as_of
    assert proved.selection == Selection(None, None, 1_700_000_000, 1_700_000_010, [], as_of)
    assert max(each.received for each in proved.readings) <= as_of <= proved.countersigned
    results = sorted(json.loads(each.leaf.body)["result"] for each in proved.readings)
    assert results == [*range(1, 10), 100]
