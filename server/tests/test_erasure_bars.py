"""An erasure bars only the series that it erased from, up to its own moment, and counts that."""

from contextlib import closing

import pytest

from pqcity_server.control import erasures
from pqcity_server.control.authority import Authority
from pqcity_server.evidence.audit import Audit
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import Unavailable, erasure, open_store
from pqcity_server.store.scope import Scope
from support.simulator import reading

START, YEAR = 1_700_002_800, 365 * 86400
IN_2098, IN_2099, IN_2100 = (4_070_908_800 + years * YEAR for years in (-1, 0, 1))


def send(node, ids, time=START, series="1", source="test"):
    node.capture(*(reading(id, id, time + id, series) for id in ids), source=source)
    node.drain()


def stored(server):
    assert list(Audit(server.folder).findings()) == []
    return sorted(map(int, server.values()))


def go_back_to(server, file, node):
    server.stop()
    restore(server.folder, file, system=server.clocks.system)
    server.restart()
    node.sender.beat(b"{}")
    node.drain()


@pytest.mark.parametrize("times", [{}, {"until": START + 500}, {"until": IN_2099}])
def test_a_new_logger_brings_its_older_rows(server, times):
    send(node := server.enrol("pi"), range(5))
    assert server.erase("pi", **times) == 5
    send(node, range(100, 200), source="new logger")
    send(node, [200], series="new column")
    assert stored(server) == list(range(100, 201)) and "erased" not in server.refusals()


def test_a_series_that_lost_nothing_is_not_barred(server):
    send(node := server.enrol("pi"), [1])
    send(node, [900], series="later")
    assert server.erase("pi", until=START + 500) == 1
    send(node, [2])
    send(node, [3], series="later")
    assert stored(server) == [3, 900]


def test_an_erasure_of_nothing_is_none(server):
    send(server.enrol("pi"), [900])
    assert server.erase("pi", until=START) == 0 and server.authority.ledger.erasures == []


def test_a_series_whose_readings_have_all_expired_is_barred(server):
    send(node := server.enrol("pi"), [1])
    server.configure("retention_days = 1\n")
    server.run_for(2 * 86400)
    assert server.erase("pi", until=START + 500) == 0 and server.count("hourly") == 0
    send(node, [1])
    assert stored(server) == []


def test_an_end_in_the_future_takes_what_is_stored_and_spares_what_comes(server, tmp_path):
    node = server.enrol("pi")
    backup(server.folder, tmp_path / "file")
    send(node, [1]), send(node, [2], IN_2098), send(node, [3], IN_2100)
    assert server.erase("pi", until=IN_2099) == 2
    send(node, range(100, 200), server.clocks.true_time())
    assert stored(server) == [3, *range(100, 200)]
    go_back_to(server, tmp_path / "file", node)
    assert stored(server) == [3, *range(100, 200)]


def test_what_is_barred_is_counted_once_and_shown(server):
    send(node := server.enrol("pi"), [1])
    server.erase("pi")
    node.capture(*(reading(id, id, START) for id in range(100)))
    (frame,) = node.poll(flush=True)
    server.exchange(frame), server.exchange(frame)
    server.restart()
    assert server.refusals() == {"erased": 100}
    assert "100 of the readings that pi sent" in server.troubles()["barred pi"]
    server.run_for(2 * 86400)
    assert "barred pi" not in server.troubles()


@pytest.mark.parametrize("error", [YEAR, -YEAR])
@pytest.mark.parametrize("until", [None, IN_2099])
def test_its_moment_is_the_true_one_under_a_wrong_date(server, error, until):
    send(node := server.enrol("pi"), [1], yesterday := server.clocks.true_time() - 86400)
    server.upkeep()
    server.clocks.error = error
    assert server.erase("pi", until=until) == 1
    server.clocks.error = 0
    send(node, [1], yesterday), send(node, [2], server.clocks.true_time())
    assert stored(server) == [2]


def test_a_date_that_was_never_right_gives_way_to_the_nodes(server):
    node = server.enrol("pi")
    node.clock_error, then = -YEAR, int(server.clocks.true_time() - YEAR)
    node.sender.beat(b'{"clock": %d, "clock_synced": true}' % then)
    send(node, [1], then - 100)
    assert server.erase("pi") == 1
    send(node, [1], then - 100), send(node, [100], then)
    assert stored(server) == [100]


def test_an_epoch_from_a_wrong_date_bars_nothing_after_a_restore(server, tmp_path):
    send(node := server.enrol("pi"), [1])
    backup(server.folder, tmp_path / "file")
    server.clocks.error = YEAR
    node.restart()
    send(node, [2])
    server.clocks.error = 0
    server.erase("pi")
    go_back_to(server, tmp_path / "file", node)
    send(node, [3], server.clocks.true_time())
    assert stored(server) == [3]


def test_no_batch_is_stored_between_the_survey_and_the_order(server, monkeypatch):
    send(server.enrol("pi"), [1])
    survey, kept_out = erasure.as_stored, []

    def with_a_writer_at_the_door(db, scope):
        scope = survey(db, scope)
        with closing(open_store(server.folder)) as other, pytest.raises(Unavailable):
            other.change("SET lock_timeout = 10" if db.for_update else "PRAGMA busy_timeout = 10")
            kept_out.append(scope)
            with other.transaction():
                pass
        return scope

    monkeypatch.setattr(erasure, "as_stored", with_a_writer_at_the_door)
    assert server.erase("pi") == 1 and kept_out


@pytest.mark.parametrize("is_later", [True, False])
def test_a_version_outside_the_times_that_comes_while_it_runs_is_current(server, is_later):
    node = server.enrol("pi")
    moved = node.seal(reading(1, 7, START + 9000), sequence=5 + is_later * 10).frame
    server.exchange(node.seal(reading(1, 5, START), sequence=10).frame)
    erasures.order(server.authority, server.db, "pi", [("test", "1")], until=START + 500)
    server.exchange(moved)
    erasures.carry_out(server.db, server.authority.ledger)
    assert stored(server) == [1] and server.db.rows("SELECT value FROM versions") == [(7,)]
    assert server.db.rows("SELECT readings, total FROM hourly") == [(1, 7)]


def erase_as_schema_2_did(server, until):
    """Such an erasure lists no series, and takes any end as it is."""
    authority, now = Authority(server.folder), server.clocks.true_time()
    through = None if until else erasure.newest_rank(server.db, "pi")
    scope = Scope("pi", None, None, None, until or now, through)
    authority.ledger.add(erasures.sign(authority, scope, now))
    erasures.carry_out(server.db, authority.ledger)
    return authority.ledger


@pytest.mark.parametrize("until", [None, IN_2099])
def test_an_erasure_that_lists_no_series_is_narrowed(server, until, tmp_path):
    send(node := server.enrol("pi"), [1]), send(node, [2], IN_2098)
    backup(server.folder, tmp_path / "file")
    erasures.narrow(server.db, erase_as_schema_2_did(server, until))
    send(node, [1]), send(node, [3], server.clocks.true_time()), send(node, [4], source="new")
    assert stored(server) == [3, 4]
    go_back_to(server, tmp_path / "file", node)
    assert stored(server) == [3, 4]


def test_one_that_no_store_could_narrow_still_ends_at_its_moment(server):
    send(node := server.enrol("pi"), [1]), send(node, [2], IN_2098)
    erase_as_schema_2_did(server, IN_2099)
    node.restart()
    send(node, [1]), send(node, [3], server.clocks.true_time())
    assert stored(server) == [3]
