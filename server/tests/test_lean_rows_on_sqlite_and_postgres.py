"""What the store leaves out of its rows and indexes, and must still give back."""

import json

import pytest
from msgspec import structs

from pqcity_core.protocol import message
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.evidence.audit import Audit
from pqcity_server.store import arrivals, members
from support.simulator import reading

TIMES = {  # and whether a code stands for it
    "2026-03-01T08:00:00Z": True,
    "2026-03-01T08:00:59.999Z": True,
    "2026-03-01T08:00:00.001Z": True,
    "2026-03-01T08:00:00.000Z": True,
    "2096-09-30T23:59:59.995Z": True,
    "2026-03-01T08:00:00.1Z": False,
    "2026-03-01T08:00:00.000100Z": False,
    "2026-03-01T08:00:00z": False,
    "2026-03-01T08:00:00+00:00": False,
    "2026-03-01T08:00:00Z/2026-03-01T09:00:00Z": False,
    "1970-01-01T00:00:00.007Z": False,
    "9999-12-31T23:59:59.999Z": False,
    "soon": False,
}


def test_a_time_that_is_stored_as_a_code_comes_back_as_written(server):
    with_ids = [{"@iot.id": id, "phenomenonTime": t, "result": 1} for id, t in enumerate(TIMES)]
    without = [{"phenomenonTime": time, "result": 1} for time in TIMES]
    bodies = [json.dumps(each) for each in with_ids + without]
    node = server.enrol("pi")
    for sequence in (1, 2):  # the second are repeats, which only equal texts can be
        records = (Record(Kind.READING, "1", body.encode()) for body in bodies)
        server.exchange(node.seal(*records, sequence=sequence).frame)
    assert [text for (text,) in server.db.rows("SELECT json FROM versions ORDER BY id")] == bodies
    coded = server.db.rows("SELECT length(time_text) = 1 FROM reading WHERE state = 1 ORDER BY id")
    assert [bool(each) for (each,) in coded] == [*TIMES.values(), *[True] * len(TIMES)]
    assert not list(Audit(server.folder).findings())


def test_a_batch_is_stored_once_and_another_in_its_place_is_kept_too(server):
    node = server.enrol("pi")
    batches = [node.batch(*map(reading, range(id, id + 70)), sequence=7) for id in (0, 50)]
    frames = [message.seal(each, node.session.suite).frame for each in batches * 2]
    server.handle(frames)
    server.handle(frames)
    assert server.count("batch WHERE sequence = 7") == 2 and server.count() == 120
    assert server.refusals() == {"duplicate": 6}


def test_a_checkpoint_holds_no_roots_until_retention_takes_them(server):
    node = server.enrol("pi", mode="channel")
    for id in range(50):
        node.capture(reading(id))
        node.settle()
    node.drain()
    size = "SELECT max(length(members)) FROM checkpoint"
    assert server.count("readings WHERE proved = 1") == 50 and server.db.value(size) < 250
    middle = server.db.value("SELECT id / 65536 FROM readings WHERE observation_id = '25'")
    with server.db.transaction():
        members.expand_before_expiry(server.db, middle)
        assert server.db.value(size) > 40 * 32
    assert not list(Audit(server.folder).findings())


def test_one_row_covers_a_range_of_batches_but_none_that_takes_their_place_later(server):
    node = server.enrol("pi", mode="channel")
    for id in range(20):
        node.capture(reading(id))
        node.settle()
    node.drain()
    assert server.count("readings WHERE proved = 1") == 20
    assert server.count("cover") and server.count("batch WHERE checkpoint IS NOT NULL") < 8
    epoch, first, last = server.db.row("SELECT epoch, first_sequence, last_sequence FROM cover")
    channel = node.session.channel
    for id, sequence in enumerate((first, last, last + 100), 100):
        batch = structs.replace(node.batch(reading(id), sequence=sequence), epoch=epoch)
        server.exchange(channel.seal(channel.pack(batch))[0])
    assert (server.count(), server.count("readings WHERE proved = 1")) == (23, 20)
    assert not list(Audit(server.folder).findings())
    server.db.change("UPDATE cover SET last_batch = last_batch + 100")
    assert [finding.what for finding in Audit(server.folder).findings()] == ["forged"] * 2


def test_a_backlog_goes_into_postgresql_by_copy(server, monkeypatch):
    if not server.db.for_update:
        pytest.skip("SQLite has no COPY")
    node, copy, tables = server.enrol("pi"), server.db._copy, []
    monkeypatch.setattr(
        server.db, "_copy", lambda into, rows: tables.append(into) or copy(into, rows)
    )
    server.handle([node.seal(reading(n), sequence=n).frame for n in range(1, 70)])
    assert [each.split()[0] for each in tables] == ["batch", "batch_root", "pg_temp.staged_reading"]
    assert server.count() == 69


def test_batches_are_found_by_their_time_of_receipt_though_the_clock_goes_back(server):
    node = server.enrol("pi")
    for sequence, error in enumerate([0, 45, 200, -300, 50, 200], 1):
        server.clocks.error = error
        server.exchange(node.seal(reading(sequence), sequence=sequence).frame)
    times = dict(server.db.rows("SELECT id, time FROM batch"))
    assert len(times) >= 6
    for since in times.values():
        for until in (time + 0.001 for time in times.values()):
            found = server.db.rows(f"SELECT id FROM batch WHERE {arrivals.between(since, until)}")
            assert {id for (id,) in found} == {i for i, t in times.items() if since <= t < until}
