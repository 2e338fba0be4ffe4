"""Each row of TAMPERINGS is something that a hand in the database might do."""

import time

import pytest

from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.roots import Certificate
from pqcity_server.evidence import Audit
from pqcity_server.evidence import audit as walk
from pqcity_server.evidence.evidence import Evidence
from pqcity_server.keys import roots
from pqcity_server.store import retention
from support.simulator import reading

EDIT = "UPDATE reading SET json = replace(json, '\"result\": 6', '\"result\": 60')"
DROP = "DELETE FROM reading WHERE id / 65536 = {frame}; DELETE FROM frame WHERE id = {frame}"
COPY = "INSERT INTO reading SELECT {}, source, stream, 1, 'x', time, value, 0, json FROM reading"
# The SQL, and what must be found: at reading 6 exactly, at its batch of four, or at other offsets.
ID, BATCH, NOWHERE = (0, 0), (-2, 1), None
TAMPERINGS = {
    "json": (EDIT, [("edited", ID), ("edited", BATCH)]),
    "json and value": (f"{EDIT}, value = 60 WHERE id = {{id}}", [("edited", BATCH)]),
    "value": ("UPDATE reading SET value = 60 WHERE id = {id}", [("edited", ID)]),
    "time": ("UPDATE reading SET time = time + 1 WHERE id = {id}", [("edited", ID)]),
    "key": ("UPDATE reading SET key = 'x' WHERE id = {id}", [("edited", ID)]),
    "source": ("UPDATE reading SET source = 99 WHERE id = {id}", [("edited", ID)]),
    "series": (
        "UPDATE reading SET stream = (SELECT id FROM stream WHERE series = '2') WHERE id = {id}",
        [("edited", BATCH)],
    ),
    "removed": ("DELETE FROM reading WHERE id = {id}", [("removed", ID)]),
    "the last removed": ("DELETE FROM reading WHERE id = {id} + 1", [("removed", (1, 1))]),
    "added": (COPY.format("id + 2") + " WHERE id = {id}", [("added", (2, 2))]),
    "added in no batch": (
        COPY.format("id + 6553600") + " WHERE id = {id}",
        [("added", (6553600, 6553600))],
    ),
    "marked as old": ("UPDATE reading SET standing = 0 WHERE id = {id}", [("hidden", ID)]),
    "moved from the view": (
        "INSERT INTO record SELECT id, 1, '1', ? FROM reading WHERE id = {id};"
        "DELETE FROM reading WHERE id = {id}",
        [("hidden", ID)],
    ),
}


@pytest.fixture
def filled(server, mode):
    node = server.enrol("pi", mode=mode, batch_size=4)
    node.capture(*map(reading, range(8)), reading(8, series="2"))
    node.drain()
    return server


def audit(server):
    audit = Audit(server.folder)
    return list(audit.findings()), audit


def tamper(server, script):
    """Returns what was found, with ids as offsets from reading 6."""
    id = server.db.value("SELECT id FROM readings WHERE observation_id = '6'")
    for sql in script.format(id=id, frame=id // 65536).split(";"):
        server.db.change(sql, *[reading(6).body] * sql.count("?"))
    return [(f.what, f.first and (f.first - id, f.last - id)) for f in audit(server)[0]]


@pytest.mark.parametrize("mode", ["message", "channel"])
@pytest.mark.parametrize("case", TAMPERINGS)
def test_tampering_is_named(filled, case):
    script, expected = TAMPERINGS[case]
    assert tamper(filled, script) == expected


@pytest.mark.parametrize(
    ("mode", "script", "expected"),
    [
        ("message", DROP, [("removed", NOWHERE)]),
        ("channel", f"{DROP}; DELETE FROM traffic", [("missing", NOWHERE)]),
        (
            "channel",
            f"{DROP}; INSERT INTO setting VALUES ('pruned_before', '1')",
            [("missing", NOWHERE)],
        ),
        ("message", "DELETE FROM seal WHERE frame = {frame}", [("forged", BATCH)]),
        (
            "message",
            "UPDATE seal SET signature = (SELECT signature FROM seal WHERE frame = {frame} + 1)"
            " WHERE frame = {frame}",
            [("forged", BATCH)],
        ),
        (
            "message",
            "DELETE FROM reading WHERE id = {id} + 1;"
            "UPDATE frame SET records = 3 WHERE id = {frame}",
            [("removed", (1, 1))],
        ),
        ("message", "UPDATE frame SET sequence = 99 WHERE id = {frame}", [("edited", BATCH)]),
        ("channel", "UPDATE frame SET checkpoint = 7 WHERE id = {frame}", [("forged", BATCH)]),
    ],
)
def test_tampering_with_a_batch_is_named(filled, script, expected):
    assert tamper(filled, script) == expected


@pytest.mark.parametrize("mode", ["message", "channel"])
@pytest.mark.parametrize("strip", [False, True])
def test_working_out_the_root_again_does_not_help(filled, strip):
    tamper(filled, f"{EDIT}, value = 60 WHERE id = {{id}}")
    with filled.db.transaction():
        evidence = Evidence(filled.folder, filled.db)
        frame = evidence.frame_of(filled.db.value("SELECT id FROM reading WHERE key = '6'"))
        update = "UPDATE frame SET root = ?, checkpoint = ? WHERE id = ?"
        root = evidence.batch(frame).id().root
        filled.db.change(update, root, None if strip else frame.checkpoint, frame.id)
    findings, counts = audit(filled)
    assert findings and counts.proved == 5


@pytest.mark.parametrize("mode", ["channel"])
@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("UPDATE node SET name = 'other'", "signed by pi"),
        ("UPDATE signing_key SET endorsement = sync", "did not endorse"),
        ("DELETE FROM signing_key", "not registered"),
        ("UPDATE identity SET certificate = ?", "certificate is not from the current root"),
    ],
)
def test_a_broken_pedigree_fails_every_batch(filled, script, why):
    stolen, identity = filled.state.roots.signer, filled.nodes[0].credentials.identity.public
    roots.roll_over(filled.folder, filled.db)
    assert not audit(filled)[0]
    forged = encode(Certificate.issue(stolen, "pi", identity))
    filled.db.change(script, *[forged] * script.count("?"))
    findings, counts = audit(filled)
    assert len(findings) == filled.count("frame") and counts.proved == 0
    assert all(why in finding.detail for finding in findings)


@pytest.mark.parametrize("mode", ["channel"])
@pytest.mark.parametrize("junk", ["'text'", "x'ff'", "-1.5", "CAST(x'ff' AS TEXT)", str(2**62)])
def test_a_value_of_any_type_in_any_column_is_found(filled, junk):
    if filled.db.for_update:
        pytest.skip("PostgreSQL's columns hold one type")
    columns = {
        "reading": "source stream standing key time value zoneless json",
        "frame": "node epoch sequence root records source seed checkpoint",
        "seal": "header inner_hash signature",
        "record": "kind series body",
    }
    for table, names in columns.items():
        where = "checkpoint IS NOT NULL" if table == "frame" else "1"
        last = filled.db.value(f"SELECT max(rowid) FROM {table} WHERE {where}")
        for column in names.split():
            held = filled.db.value(f"SELECT {column} FROM {table} WHERE rowid = ?", last)
            filled.db.change(f"UPDATE {table} SET {column} = {junk} WHERE rowid = ?", last)
            assert [str(finding) for finding in audit(filled)[0]], (table, column)
            filled.db.change(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", held, last)
    assert not audit(filled)[0]


def test_an_undone_correction_is_found(server):
    node = server.enrol("pi")
    for result in (1, 2):
        node.capture(reading(1, result))
        node.drain()
    assert not audit(server)[0]
    server.db.change("UPDATE reading SET standing = 0")
    server.db.change("UPDATE reading SET standing = 1 WHERE value = 1")
    (finding,), _ = audit(server)
    assert (finding.what, finding.first) == (
        "hidden",
        server.db.value("SELECT max(id) FROM reading"),
    )


def test_odd_records_pass_and_readings_that_await_a_checkpoint_are_counted_apart(server):
    node = server.enrol("pi", mode="channel", batch_size=3)
    odd = [Record(Kind.READING, "1", body) for body in (b"\xff", b"a\0", b"", b"{", b"[" * 99)]
    node.capture(*odd, Record(99, "é", b"later"), *map(reading, range(3)))
    node.sender.beat(b"{}")
    node.settle()
    findings, counts = audit(server)
    assert (findings, counts.proved, counts.unproved) == ([], 1, {"pi": 5})
    node.drain()
    findings, counts = audit(server)
    assert (findings, counts.proved, counts.unproved) == ([], 6, {})


@pytest.mark.parametrize("mode", ["message", "channel"])
def test_retention_trips_nothing_wherever_it_stops(filled, monkeypatch):
    node = filled.nodes[0]
    for result, sequence in ((2, 102), (1, 101), (0, 100)):  # versions that arrive out of order
        filled.exchange(node.seal(reading(50, result), sequence=sequence).frame)
    monkeypatch.setattr(retention, "FRAMES_A_STEP", 1)
    while filled.count("frame"):
        retention.prune(filled.db, time.time() + 86401, 1)
        findings, counts = audit(filled)
        assert (findings, counts.proved) == ([], filled.count("versions"))


@pytest.mark.parametrize("mode", ["channel"])
def test_ingest_and_retention_go_on_in_the_middle_of_an_audit(filled, monkeypatch):
    node, check = filled.nodes[0], Audit._check

    def meanwhile(self, frame):
        node.capture(reading(0, frame.id))
        node.drain()
        retention.prune(filled.db, time.time() + 86401, 1)
        return check(self, frame)

    monkeypatch.setattr(retention, "FRAMES_A_STEP", 1)
    monkeypatch.setattr(walk, "FRAMES_A_STEP", 2)
    monkeypatch.setattr(Audit, "_check", meanwhile)
    findings, counts = audit(filled)
    assert findings == [] and counts.proved >= 9
