"""Whatever fills the outbox, capture goes on while the server can be reached."""

import os
import sqlite3
from contextlib import closing

import pytest

from pqcity_core.disk import sqlite
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.outbox import Outbox, check_writable, file, seen
from pqcity_node.outbox.settings import OutboxConfig
from pqcity_node.outbox.sink import Earlier, OutboxFull
from pqcity_node.readings.items import Item
from pqcity_node.settings.config import NodeConfig
from pqcity_server.evidence.audit import Audit
from support.city import PQCITY, pqcity, write_page
from support.simulator import reading

POLICIES = ["pause", "drop-oldest"]
# Root may write to a read-only file, unless it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)


def keyed(ids):
    return [Item(reading(id), str(id), id) for id in ids]


def bulky(batch):
    return [reading(10 * batch + n, result=os.urandom(250).hex()) for n in range(10)]


def small_outbox(folder, max_mb):
    return closing(Outbox(folder, NodeConfig(outbox=OutboxConfig(max_mb=max_mb))))


@pytest.mark.parametrize("policy", POLICIES)
def test_the_keys_of_six_files_do_not_fill_the_outbox(server, policy):
    limit = OutboxConfig(max_mb=0.7, keep_mb=0.1, when_full=policy)
    node = server.enrol("pi", batch_size=1000, outbox=limit)
    for start in range(0, 30_000, 1000):
        node.outbox.capture(f"file-{start // 5000}", keyed(range(start, start + 1000)))
        node.drain()
    assert (server.count(), node.outbox.summary().lost) == (30_000, 0)
    node.restart()
    assert (node.folder / "outbox.db").stat().st_size < 700_000


def test_an_outbox_with_no_backlog_takes_readings_whatever_else_fills_it(server):
    node = server.enrol("pi", outbox=OutboxConfig(max_mb=0.1))
    node.outbox.capture("file", [], cursor=bytes(100_000))
    for id in (1, 2):
        node.capture(reading(id))
        with pytest.raises(OutboxFull):
            node.capture(reading(999))
        node.drain()
    assert server.count() == 2


@pytest.mark.parametrize("policy", POLICIES)
def test_batches_that_wait_for_a_checkpoint_do_not_fill_the_outbox(server, policy):
    limit = OutboxConfig(max_mb=0.15, when_full=policy)
    node = server.enrol("pi", mode="channel", batch_size=10, outbox=limit)
    for batch in range(0, 60, 2):
        node.capture(*bulky(batch))
        node.capture(*bulky(batch + 1))
        node.settle()
    node.drain()
    assert server.count("readings WHERE proved = 1") == 600


def test_a_long_log_forgets_its_own_oldest_keys_and_not_those_of_a_small_source(tmp_path):
    with small_outbox(tmp_path, 1) as outbox:
        outbox.capture("service", keyed(range(50)))
        for start in range(0, 15_000, 1000):
            outbox.capture("log", keyed(range(start, start + 1000)))
        assert outbox.capture("service", keyed(range(50))) == 0
        assert outbox.capture("log", keyed(range(14_000, 15_000))) == 0
        assert outbox.capture("log", keyed(range(10))) == 10


def test_an_outbox_that_the_first_release_filled_with_keys_takes_readings_again(tmp_path):
    with closing(sqlite.connect(tmp_path / file.FILE)) as db:
        sqlite.migrate(db, file.MIGRATIONS[:1], "outbox")
        with sqlite.transaction(db):
            db.execute("INSERT INTO source (name) VALUES ('old')")
            rows = [(b"%09d" % n, bytes(12), n) for n in range(25_000)]
            db.executemany("INSERT INTO seen VALUES (1, ?, ?, ?)", rows)
    with small_outbox(tmp_path, 0.7) as outbox:
        for start in range(0, 3000, 1000):
            assert outbox.capture("new", keyed(range(start, start + 1000))) == 1000


def test_the_size_of_the_keys_is_kept_exactly(tmp_path):
    with small_outbox(tmp_path, 0.2) as outbox:
        outbox.capture("a", keyed(range(2000)))
        outbox.capture("a", [*keyed([5000, 5000]), Item(reading(1999, "corrected"), "1999", 1999)])
        outbox.forget("a", 1900)
    with closing(sqlite3.connect(tmp_path / file.FILE)) as db:
        held = db.execute("SELECT count(*), sum(length(key) + ?) FROM seen", (seen.ROW_BYTES,))
        assert held.fetchone() == (101, *db.execute("SELECT key_bytes FROM source").fetchone())


def test_drop_oldest_spares_series_names_and_checkpoints(server):
    limit = OutboxConfig(max_mb=0.15, when_full="drop-oldest")
    node = server.enrol("pi", mode="channel", batch_size=10, outbox=limit)
    for id in (9001, 9002):
        node.capture(reading(id))
        node.settle()
    node.outbox.checkpoint()
    node.capture(Record(Kind.SERIES, "1", b'{"name":"Old"}'), reading(9003))
    node.capture(*bulky(0), Record(Kind.SERIES, "1", b'{"name":"Square"}'))
    for batch in range(1, 50):
        node.capture(*bulky(batch))
    node.drain()
    assert server.db.rows("SELECT name FROM series") == [("Square",)]
    assert server.count("readings WHERE proved = 0") == 0
    assert "9003" not in server.values()
    assert server.count() + node.outbox.summary().lost == 503


def test_a_batch_dropped_after_its_receipt_was_lost_stays_stored_and_unproved(server):
    limit = OutboxConfig(max_mb=0.15, when_full="drop-oldest")
    node = server.enrol("pi", mode="channel", batch_size=10, outbox=limit)
    node.capture(reading(9001))
    node.settle()
    node.capture(reading(9002))
    (frame,) = node.poll(flush=True)
    server.exchange(frame)
    for batch in range(50):
        node.capture(*bulky(batch))
    node.drain()
    assert server.db.rows("SELECT observation_id FROM readings WHERE proved = 0") == [("9002",)]
    assert server.count() + node.outbox.summary().lost == 502 + 1  # it is also counted as lost
    assert not list(Audit(server.folder).findings())


def test_a_loss_can_be_taken_back_but_never_below_zero(tmp_path):
    with small_outbox(tmp_path, 1) as outbox:
        for change, lost in [(2, 2), (-1, 1), (-5, 0), (1, 1)]:
            outbox.count_lost(change)
            assert outbox.summary().lost == lost


@pytest.mark.parametrize("read_only", ["outbox.db", "."])
def test_a_read_only_outbox_fails_with_one_line(server, tmp_path, read_only):
    node = server.enrol("pi")
    node.outbox.close()
    (node.folder / "node.lock").touch()
    (node.folder / read_only).chmod(0o500)
    page = write_page(tmp_path / "page.json", range(3))
    arguments = "node", "run", "--dir", node.folder, "--once", "--source", page
    done = pqcity(*arguments, check=False, program=UNPRIVILEGED + PQCITY)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "The outbox cannot be written" in line


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_root_notices_an_outbox_that_the_service_could_not_write(tmp_path):
    (tmp_path / file.FILE).touch()
    check_writable(tmp_path)
    os.chown(tmp_path, 12345, -1)
    with pytest.raises(PqcityError, match=r"outbox\.db is read-only"):
        check_writable(tmp_path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_an_outbox_that_root_makes_is_the_services(tmp_path):
    os.chown(tmp_path, 12345, -1)
    with small_outbox(tmp_path, 1) as outbox:
        outbox.capture("a", keyed([1]))
        check_writable(tmp_path)
        assert {path.stat().st_uid for path in tmp_path.glob("outbox.db*")} == {12345}


def test_a_source_can_ask_what_it_captured_under_a_key(tmp_path):
    with small_outbox(tmp_path, 1) as outbox:
        outbox.capture("a", keyed([1, 2]))
        items = [*keyed([1, 3]), Item(reading(2, "other"), "2", 50), Item(reading(1))]
        assert outbox.earlier("a", items) == [Earlier(True, 1), None, Earlier(False, 2), None]
        assert outbox.earlier("b", items) == [None] * 4
