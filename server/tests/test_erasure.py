"""Erased readings leave the disk and stay away, and all the others stay provable."""

import json
import math
import shutil
import sqlite3
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import structs

from pqcity_core.protocol import message
from pqcity_core.protocol.proof import Selection, verify
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.control import erasures, ledger
from pqcity_server.control.events import Erased, NewAcceptanceKey, encode_events
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import prove, prove_range
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import erasure, sqlite, sqlite_path, tables
from support.city import observation
from support.simulator import reading

MODES = pytest.mark.parametrize("mode", ["message", "channel"])
START = 1_700_002_800  # on the hour
FLAT = "test", "flat"
SECRETS = b"Ada Lovelace", b"987654.25", b"Bedroom of flat 12"


def private(id, result=987654.25, **more):
    row = observation(id, result, START + 600 * id) | {"parameters": {"tenant": "Ada Lovelace"}}
    return Record(Kind.READING, "flat", json.dumps(row | more).encode())


def send_mixed(node, ids=range(1, 13)):
    node.capture(Record(Kind.SERIES, "flat", b'{"name":"Bedroom of flat 12"}'))
    for id in ids:
        node.capture(reading(100 + id), private(id))
        if id % 4 == 0:
            node.drain()
    node.drain()


def keys(server, series="flat"):
    rows = server.db.rows("SELECT observation_id FROM versions WHERE series = ?", series)
    return sorted(int(key) for (key,) in rows)


def findings(server):
    return [finding.what for finding in Audit(server.folder).findings()]


def on_disk(server):
    """PostgreSQL keeps its tables' files where `pg_relation_filepath` says."""
    paths = [path for path in server.folder.rglob("*") if path.is_file()]
    if server.db.for_update:
        server.db.change("CHECKPOINT")
        oid = server.db.value("SELECT oid FROM pg_database WHERE datname = current_database()")
        paths += Path(server.db.value("SHOW data_directory"), "base", str(oid)).iterdir()
    held = b"".join(path.read_bytes() for path in paths)
    return [secret for secret in SECRETS if secret in held]


def fingerprint(server):
    return server.authority.roots.fingerprints[0]


@MODES
def test_a_series_leaves_the_disk_and_its_neighbours_stay_provable(server, mode):
    node = server.enrol("pi", mode=mode)
    send_mixed(node)
    node.capture(private(1, 5), private(2), private(50, phenomenonTime="never"))
    node.capture(private(51, phenomenonTime="2099-01-01T00:00:00Z"))
    node.capture(Record(Kind.READING, "flat", b"\xff Ada Lovelace"))
    node.drain()
    assert on_disk(server) == list(SECRETS)
    assert server.erase("pi", series="flat") == 14
    assert on_disk(server) == [] and keys(server) == []
    assert server.db.rows("SELECT series FROM series") == [("1",)]
    assert server.db.value("SELECT sum(readings) FROM hourly") == 12
    audit = Audit(server.folder)
    assert list(audit.findings()) == [] and (audit.proved, audit.erased) == (12, 18)
    for (id,) in server.db.rows("SELECT id FROM readings"):
        assert verify(prove(server.folder, id), fingerprint(server))


def test_a_range_takes_its_share_of_each_hour_and_every_version(server):
    node, other = server.enrol("pi"), server.enrol("other")
    send_mixed(node)
    send_mixed(other)
    node.capture(private(4, phenomenonTime="2020-01-01T00:00:00Z"))  # corrected out of the range
    node.drain()
    assert server.erase("pi", series="flat", since=START + 1800, until=START + 4800) == 5
    query = "SELECT observation_id FROM versions WHERE series = 'flat' AND node = 'pi'"
    assert sorted(int(key) for (key,) in server.db.rows(query)) == [1, 2, 8, 9, 10, 11, 12]
    assert server.db.rows(
        "SELECT h.readings FROM hourly h JOIN series s ON s.id = h.series_id"
        " WHERE s.node = 'pi' AND s.name = 'Bedroom of flat 12' ORDER BY hour"
    ) == [(2,), (4,), (1,)]
    assert server.count("readings WHERE node = 'other'") == 24 and findings(server) == []


def test_a_proof_of_a_range_admits_the_erasure(server):
    send_mixed(server.enrol("pi", mode=None))
    server.erase("pi", series="flat", until=START + 1800)

    def gaps(series):
        wanted = Selection(None, series, -math.inf, math.inf)
        proof = prove_range(server.folder, "pi", wanted, as_it_is=True)
        return b"operator has erased" in proof

    assert gaps("flat") and not gaps("1")


def test_no_guess_at_an_erased_reading_can_be_checked(server):
    node = server.enrol("pi")
    batch = node.batch(reading(1), private(2))
    server.exchange(message.seal(batch, node.session.suite, 0).frame)
    server.erase("pi", series="flat")
    (seed,) = (bytes(seed) for (seed,) in server.db.rows("SELECT seed FROM batch"))
    assert batch.salts()[:16] in seed
    assert batch.salts()[16:] not in seed and batch.seed not in seed


@MODES
def test_later_readings_are_stored_and_earlier_ones_are_not(server, mode):
    node = server.enrol("pi", mode=mode)
    send_mixed(node)
    server.erase("pi")
    later = server.clocks.true_time() + 5
    node.capture(private(1), private(30), reading(40, time=later, series="flat"))
    node.drain()
    assert keys(server) == [40] and on_disk(server) == [] and findings(server) == []
    assert server.db.rows("SELECT series FROM series") == [("flat",)]


@MODES
@pytest.mark.parametrize("backup_holds", [0, 8, 12])
def test_neither_a_restore_nor_the_resending_after_it_brings_them_back(
    server, mode, backup_holds, tmp_path
):
    node = server.enrol("pi", mode=mode)
    send_mixed(node, range(1, backup_holds + 1))
    backup(server.folder, tmp_path / "file")
    send_mixed(node, range(backup_holds + 1, 13))
    server.erase("pi", series="flat")
    server.stop()
    restore(server.folder, tmp_path / "file", system=server.clocks.system)
    server.restart()
    node.capture(reading(113))
    node.drain()
    assert keys(server) == [] and keys(server, "1") == list(range(101, 114))
    assert on_disk(server) == [] and findings(server) == []


def test_the_database_remembers_an_erasure_if_the_ledger_is_lost(server, tmp_path):
    send_mixed(server.enrol("pi"))
    backup(server.folder, tmp_path / "file")
    server.erase("pi", series="flat")
    (real,) = server.authority.ledger.erasures
    forged = structs.replace(real, scope=structs.replace(real.scope, erased_from=(("test", None),)))
    server.db.insert("erasure", [(encode_events([forged]),)])
    server.stop()
    (server.folder / ledger.FILE).unlink()
    restore(server.folder, tmp_path / "file", system=server.clocks.system)
    server.restart()
    assert keys(server) == [] and server.count() == 12 and findings(server) == []


def test_a_thiefs_erasure_does_not_reach_into_the_backup(server, tmp_path, caplog):
    send_mixed(server.enrol("pi"))
    backup(server.folder, tmp_path / "file")
    server.erase("pi")
    server.stop()
    restore(server.folder, tmp_path / "file", after_theft=True, system=server.clocks.system)
    server.restart()
    assert server.count() == 24 and "If this erasure was yours" in caplog.text


def test_an_older_database_is_erased_again_and_is_a_finding_until_then(server):
    send_mixed(server.enrol("pi"))
    with server.db.snapshot():
        before = list(tables.read(server.db))
    server.erase("pi", series="flat")
    done = server.db.rows("SELECT event FROM erasure")
    with server.db.transaction():
        tables.replace(server.db, [*before, ("erasure", done)])
    assert findings(server) == ["added"]
    server.db.change("DELETE FROM erasure")
    server.restart()
    assert keys(server) == [] and findings(server) == []


def test_an_erasure_that_is_cut_short_is_finished_at_the_next_start(server, monkeypatch):
    send_mixed(server.enrol("pi"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(erasure, "_erase_derived_data", lambda *_: 1 / 0)
        server.erase("pi", series="flat")
    assert findings(server) == []
    server.restart()
    assert on_disk(server) == [] and findings(server) == []


def test_hours_that_retention_has_emptied_go_too(server):
    send_mixed(server.enrol("pi"))
    server.configure("retention_days = 1\n")
    server.run_for(2 * 86400)
    assert server.count() == 0 and server.erase("pi", series="flat") == 0
    assert server.db.value("SELECT max(high) FROM hourly") < 100 and on_disk(server) == []


def test_only_the_server_can_erase(server):
    send_mixed(server.enrol("pi"))
    ours = server.authority.ledger
    theirs = ledger.Ledger(server.folder, [NewAcceptanceKey(0, bytes(32), 0)])
    scope = erasures.scope_of(server.authority.clock, server.db, "pi", [FLAT])
    erasure.erase(server.db, scope, theirs.acceptance)
    assert set(findings(server)) == {"removed"}
    ours.add(Erased(0, scope, fingerprint(server), b"unsigned"))
    assert "forged" in findings(server)


def test_what_keeps_the_text_on_the_disk_is_named(server, monkeypatch):
    if server.db.for_update:
        pytest.skip("SQLite only")
    send_mixed(server.enrol("pi"))
    authority = server.authority
    erasures.order(authority, server.db, "pi", [FLAT])
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
        assert "free space" in erasures.carry_out(server.db, authority.ledger)[1]
    monkeypatch.setattr(sqlite, "PURGE_TRIES", 1)
    server.db.change("PRAGMA busy_timeout = 10")
    with closing(sqlite3.connect(sqlite_path(server.folder), isolation_level=None)) as panel:
        panel.execute("BEGIN").execute("SELECT count(*) FROM reading")
        assert "Another program" in erasures.carry_out(server.db, authority.ledger)[1]
    assert erasures.carry_out(server.db, authority.ledger) == (0, None)
    assert on_disk(server) == []


def test_a_version_that_was_corrected_out_of_the_range_stays_away(server, tmp_path):
    node = server.enrol("pi")
    backup(server.folder, tmp_path / "file")
    send_mixed(node)
    node.capture(private(4, phenomenonTime="2020-01-01T00:00:00Z"))
    node.drain()
    server.erase("pi", series="flat", since=START + 2400, until=START + 2401)
    server.stop()
    restore(server.folder, tmp_path / "file", system=server.clocks.system)
    server.restart()
    node.capture(reading(113))
    node.drain()
    assert keys(server) == [1, 2, 3, *range(5, 13)] and findings(server) == []


@pytest.mark.parametrize(
    ("year", "scope"), [(2020, {"since": START, "until": START + 2401}), (2099, {})]
)
def test_a_proof_admits_readings_that_went_from_outside_the_erased_times(server, year, scope):
    node = server.enrol("pi")
    for record in (private(4), private(4, phenomenonTime=f"{year}-01-01T00:00:00Z")):
        node.capture(record, reading(1, time=(year - 1970) * 365.25 * 86400))
        node.drain()
    server.erase("pi", series="flat", **scope)
    around = Selection(None, None, *((year - 1970 + each) * 365.25 * 86400 for each in (-1, 1)))
    proof = prove_range(server.folder, "pi", around, as_it_is=True)
    assert verify(proof, fingerprint(server)).selection.gaps


@pytest.mark.parametrize(
    "edit", [f"time = {START} WHERE key = '9'", "key = '1', state = 0 WHERE key = '9'"]
)
def test_an_old_erasure_cannot_be_turned_on_other_readings(server, edit):
    send_mixed(server.enrol("pi"), range(13))
    server.erase("pi", series="flat", until=START + 1)
    server.db.change(f"UPDATE reading SET time = {START} WHERE key = '1'")
    server.db.change(f"UPDATE reading SET {edit}")
    server.db.change("DELETE FROM erasure")
    server.restart()
    assert findings(server)


def test_erased_readings_that_are_back_are_found_without_the_table_of_erasures(server):
    send_mixed(server.enrol("pi"))
    with server.db.snapshot():
        before = list(tables.read(server.db))
    server.erase("pi", series="flat")
    with server.db.transaction():
        tables.replace(server.db, before)
    assert findings(server) == ["added"]


def test_an_erasure_under_a_wrong_date_takes_no_later_readings(server):
    send_mixed(node := server.enrol("pi"))
    server.clocks.error = 365 * 86400
    server.erase("pi", series="flat")
    server.clocks.error = 0
    server.run_for(600)
    node.capture(reading(40, time=server.clocks.true_time(), series="flat"))
    node.drain()
    assert keys(server) == [40]
