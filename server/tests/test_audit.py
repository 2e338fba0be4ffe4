"""Each row of TAMPERINGS is something that a hand in the database might do."""

import pytest

from pqcity_core.protocol.records import Kind, Record
from pqcity_server.evidence import audit as walk
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.background import audit_and_note
from pqcity_server.evidence.stored import Evidence
from pqcity_server.store import retention
from support.simulator import reading

EDIT = "UPDATE reading SET result_text = '60'"
DROP = "DELETE FROM reading WHERE id / 65536 = {batch}; DELETE FROM batch WHERE id = {batch}"
COPY = (
    "INSERT INTO reading SELECT {}, source, series_id, 1, 'x', time, value, 0, 0, NULL, '', '',"
    " json FROM reading_text"
)
# The SQL, and what must be found: at reading 6 exactly, at its batch of four, or at other offsets.
ID, BATCH, NOWHERE = (0, 0), (-2, 1), None
TAMPERINGS = {
    "json": (f"{EDIT} WHERE id = {{id}}", [("edited", ID), ("edited", BATCH)]),
    "json and value": (f"{EDIT}, value = 60 WHERE id = {{id}}", [("edited", BATCH)]),
    "value": ("UPDATE reading SET value = 60 WHERE id = {id}", [("edited", ID)]),
    "time": ("UPDATE reading SET time = time + 1 WHERE id = {id}", [("edited", ID)]),
    "key": ("UPDATE reading SET key = 'x' WHERE id = {id}", [("edited", ID), ("edited", BATCH)]),
    "source": ("UPDATE reading SET source = 99 WHERE id = {id}", [("edited", ID)]),
    "series": (
        "UPDATE reading SET series_id = (SELECT id FROM series_info WHERE series = '2')"
        " WHERE id = {id}",
        [("edited", BATCH)],
    ),
    "removed": ("DELETE FROM reading WHERE id = {id}", [("removed", ID)]),
    "the last removed": ("DELETE FROM reading WHERE id = {id} + 1", [("removed", (1, 1))]),
    "added": (COPY.format("id + 2") + " WHERE id = {id}", [("added", (2, 2))]),
    "added in no batch": (
        COPY.format("id + 6553600") + " WHERE id = {id}",
        [("added", (6553600, 6553600))],
    ),
    "marked as old": ("UPDATE reading SET state = 0 WHERE id = {id}", [("hidden", ID)]),
    "marked as a repeat": ("UPDATE reading SET state = 2 WHERE id = {id}", [("hidden", ID)]),
    "received": ("UPDATE batch SET time = time - 1 WHERE id = {batch}", [("forged", BATCH)]),
    "aged": ("UPDATE batch SET elapsed = 0 WHERE id = {batch}", [("forged", BATCH)]),
    "unit": ("UPDATE series_info SET unit = 'K' WHERE series = '1'", [("edited", NOWHERE)]),
    "removed whole": (f"{DROP}; DELETE FROM traffic", [("missing", NOWHERE)]),
    "posing as retention": (
        "INSERT INTO expired SELECT node, merkle_root, 0, 0, tag"
        " FROM batch JOIN batch_root ON batch = id WHERE id = {batch};"
        f"{DROP}; DELETE FROM traffic; INSERT INTO setting VALUES ('retention', 'yes')",
        [("missing", NOWHERE)],
    ),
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


def expire_a_step(server):
    authority = server.authority
    retention.expire(server.db, authority.ledger.acceptance, authority.progress, lambda _: True)


def tamper(server, script, key="6"):
    """Returns what was found, with ids as offsets from the reading with this key."""
    id = server.db.value("SELECT id FROM reading WHERE key = ?", key)
    for sql in script.format(id=id, batch=id // 65536).split(";"):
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
        ("message", DROP, [("missing", NOWHERE), ("removed", NOWHERE)]),
        ("message", "DELETE FROM seal WHERE batch = {batch}", [("forged", BATCH)]),
        (
            "message",
            "UPDATE seal SET signature = (SELECT signature FROM seal WHERE batch = {batch} + 1)"
            " WHERE batch = {batch}",
            [("forged", BATCH)],
        ),
        (
            "message",
            "DELETE FROM reading WHERE id = {id} + 1;"
            "UPDATE batch SET records = 3 WHERE id = {batch}",
            [("removed", (1, 1))],
        ),
        (
            "message",
            "UPDATE batch SET sequence = 99 WHERE id = {batch}",
            [("edited", BATCH), ("missing", NOWHERE)],
        ),
        ("channel", "UPDATE batch SET checkpoint = 7 WHERE id = {batch}", [("forged", BATCH)]),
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
        batch = evidence.batch_of(filled.db.value("SELECT id FROM reading WHERE key = '6'"))
        merkle_root = evidence.whole(batch)[0].merkle_root()
        update = "UPDATE batch_root SET merkle_root = ? WHERE batch = ?"
        filled.db.change(update, merkle_root, batch.id)
        update = "UPDATE batch SET checkpoint = ? WHERE id = ?"
        filled.db.change(update, None if strip else batch.checkpoint, batch.id)
    findings, counts = audit(filled)
    assert findings and counts.proved == 5 and not counts.unproved


@pytest.mark.parametrize("mode", ["message", "channel"])
def test_a_removed_checkpoint_breaks_the_chain(filled):
    last = filled.db.value("SELECT max(id) FROM batch")
    filled.nodes[0].capture(reading(9))
    filled.nodes[0].drain()
    for table, column in (("reading", "id / 65536"), ("record", "id / 65536"), ("batch", "id")):
        filled.db.change(f"DELETE FROM {table} WHERE {column} <= ?", last)
    filled.db.change("DELETE FROM traffic")
    (finding,), _ = audit(filled)
    assert finding.what == "missing" and "the checkpoint before" in finding.detail


@pytest.mark.parametrize("mode", ["channel"])
def test_a_removed_batch_unproves_no_other(filled):
    tamper(filled, DROP)
    assert audit(filled)[1].proved == 5


@pytest.mark.parametrize("mode", ["message"])
@pytest.mark.parametrize("retention_ran", [False, True])
def test_no_mark_of_retention_excuses_hidden_readings(filled, retention_ran):
    if retention_ran:
        filled.configure("retention_days = 1")
        filled.run_for(86_402)
        filled.nodes[0].capture(*map(reading, range(10, 19)))
        filled.nodes[0].drain()
    filled.db.set("retention", "planted")
    filled.db.change("UPDATE reading SET state = 0")
    assert [finding.what for finding in audit(filled)[0]] == ["hidden"] * 9


@pytest.mark.parametrize("mode", ["message"])
def test_the_background_audit_notes_its_result(filled, caplog):
    query = "SELECT ok, detail FROM task WHERE name = 'audit'"
    audit_and_note(filled.folder)
    assert filled.db.rows(query) == [(1, "Readings proved: 9. Not yet proved: 0. Findings: 0.")]
    tamper(filled, "UPDATE reading SET value = 60 WHERE id = {id}")
    audit_and_note(filled.folder)
    assert filled.db.value(query) == 0 and "The audit failed" in caplog.text


@pytest.mark.parametrize("mode", ["channel"])
@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("UPDATE node SET name = 'other'", "never enrolled"),
        ("UPDATE signing_key SET endorsement = sync", "did not endorse"),
        ("DELETE FROM signing_key", "not registered"),
    ],
)
def test_a_broken_chain_of_keys_fails_every_batch(filled, script, why):
    filled.rotate(root=True)
    assert not audit(filled)[0]
    filled.db.change(script)
    findings, counts = audit(filled)
    forged = [finding for finding in findings if finding.what == "forged"]
    assert len(forged) == filled.count("batch") and counts.proved == 0
    assert all(why in finding.detail for finding in forged)


@pytest.mark.parametrize("mode", ["channel"])
@pytest.mark.parametrize("junk", ["'text'", "x'ff'", "-1.5", "CAST(x'ff' AS TEXT)", str(2**62)])
def test_a_value_of_any_type_in_any_column_is_found(filled, junk):
    if filled.db.for_update:
        pytest.skip("PostgreSQL's columns hold one type")
    columns = {
        "reading": "source series_id state key time value zoneless shape result_text",
        "batch": "node epoch sequence records source seed time elapsed tag checkpoint",
        "batch_root": "merkle_root",
        "shape": "text",
        "checkpoint": "link members",
        "seal": "header inner_hash signature",
        "record": "kind series body",
    }
    for table, names in columns.items():
        where = "checkpoint IS NOT NULL" if table == "batch" else "1"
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
    server.db.change("UPDATE reading SET state = 0")
    server.db.change("UPDATE reading SET state = 1 WHERE value = 1")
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
    assert (findings, counts.proved, counts.unproved) == ([], 0, {"pi": 6})
    node.drain()
    findings, counts = audit(server)
    assert (findings, counts.proved, counts.unproved) == ([], 6, {})


@pytest.mark.parametrize("mode", ["message", "channel"])
def test_retention_trips_nothing_wherever_it_stops(filled, monkeypatch):
    node = filled.nodes[0]
    for result, sequence in ((2, 102), (1, 101), (0, 100)):  # versions that arrive out of order
        filled.exchange(node.seal(reading(50, result), sequence=sequence).frame)
    monkeypatch.setattr(retention, "BATCHES_A_STEP", 1)
    while filled.count("batch"):
        expire_a_step(filled)
        findings, counts = audit(filled)
        assert (findings, counts.proved) == ([], filled.count("versions"))


@pytest.mark.parametrize("mode", ["channel"])
def test_ingest_and_retention_go_on_in_the_middle_of_an_audit(filled, monkeypatch):
    node, check = filled.nodes[0], Audit._check

    def meanwhile(self, evidence, batch):
        node.capture(reading(0, batch.id))
        node.drain()
        expire_a_step(filled)
        return check(self, evidence, batch)

    monkeypatch.setattr(retention, "BATCHES_A_STEP", 1)
    monkeypatch.setattr(walk, "BATCHES_A_STEP", 2)
    monkeypatch.setattr(Audit, "_check", meanwhile)
    findings, counts = audit(filled)
    assert findings == [] and counts.proved >= 9


@pytest.mark.parametrize("mode", ["channel"])
@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (
            "INSERT INTO checkpoint SELECT 1, node, merkle_root, NULL, NULL, NULL"
            " FROM batch JOIN batch_root ON batch = id WHERE id = {batch}",
            f"{DROP}; DELETE FROM traffic",
            "missing",
        ),
        (
            "UPDATE batch SET epoch = epoch + 1 WHERE id = 1;"
            "UPDATE reading SET state = 0 WHERE id = {id};"
            "UPDATE reading SET key = '16' WHERE key = '0'",
            "SELECT 1",
            "hidden",
        ),
    ],
    ids=["a batch", "a reading"],
)
def test_retention_vouches_for_nothing_that_was_planted_in_its_way(filled, before, after, found):
    filled.configure("retention_days = 1")
    filled.run_for(40_000)
    filled.nodes[0].capture(*map(reading, range(10, 19)))
    filled.nodes[0].drain()
    tamper(filled, before, "16")
    filled.run_for(50_000)
    query = "SELECT count(*) FROM reading WHERE key = '1'"
    assert filled.db.value(query) == 0
    assert [what for what, _ in tamper(filled, after, "16")] == [found]


@pytest.mark.parametrize("mode", ["channel"])
def test_a_removed_tail_counts_as_lost_once_the_next_checkpoint_comes(filled):
    node, kept = filled.nodes[0], filled.db.value("SELECT max(id) FROM batch")
    node.capture(reading(9))
    node.drain()
    last = filled.db.value("SELECT max(id) FROM batch")
    filled.exchange(filled.enrol("other").seal(reading(1)).frame)
    for table, column in (("reading", "id / 65536"), ("record", "id / 65536"), ("batch", "id")):
        filled.db.change(f"DELETE FROM {table} WHERE {column} BETWEEN ? AND ?", kept + 1, last)
    filled.db.change("DELETE FROM checkpoint WHERE id / 65536 > ?", kept)
    filled.db.change("DELETE FROM traffic")
    assert not audit(filled)[1].lost
    node.capture(reading(10))
    node.drain()
    findings, counts = audit(filled)
    assert (findings, counts.lost) == ([], 1)
