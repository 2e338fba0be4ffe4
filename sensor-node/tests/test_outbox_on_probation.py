"""A version on probation leaves the outbox to the one before, and loses it no reading."""

import sqlite3
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from pqcity_core.disk import sqlite
from pqcity_core.errors import PqcityError
from pqcity_node.inputs.base.tally import count_unusable
from pqcity_node.outbox import Outbox, file, probation
from pqcity_node.outbox.activity import Activity
from pqcity_node.outbox.outbox import Settled
from pqcity_node.readings import clock
from pqcity_node.readings.items import Item
from pqcity_node.readings.reading import Reading, to_items
from pqcity_node.readings.rule import MappingRule
from pqcity_node.readings.unusable import Unusable
from pqcity_node.settings.config import NodeConfig
from pqcity_node.upkeep import status
from support.captured import Captured
from support.simulator import reading

TODAY = list(file.MIGRATIONS)
LATER = [*TODAY, "ALTER TABLE source ADD COLUMN more TEXT;\nCREATE TABLE added (x);\n"]


@contextmanager
def version(migrations, folder, on_probation=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file, "MIGRATIONS", migrations)
        with closing(Outbox(folder, NodeConfig(), on_probation=on_probation)) as outbox:
            yield outbox


def capture(outbox, ids):
    return outbox.capture("s", [Item(reading(id), str(id), id) for id in ids], b"%d" % ids[-1])


def format_of(folder):
    with closing(sqlite3.connect(folder / file.FILE)) as db:
        return sqlite.version(db)


def go_on_probation(folder, migrations=LATER):
    with version(TODAY, folder) as outbox:
        capture(outbox, range(10))
    with version(migrations, folder, on_probation=True) as outbox:
        capture(outbox, range(25))
    assert format_of(folder) == len(TODAY)


def test_the_same_format_needs_no_copy(tmp_path):
    go_on_probation(tmp_path, TODAY)
    assert [path.name for path in tmp_path.iterdir()] == [file.FILE]


class PowerCut(BaseException):
    pass


@pytest.mark.parametrize("next_version", [TODAY, LATER], ids=["returned", "kept"])
@pytest.mark.parametrize("steps", range(7))
def test_the_next_version_has_every_reading_whenever_the_power_goes(tmp_path, next_version, steps):
    go_on_probation(tmp_path)
    left, unlink = iter(range(steps)), Path.unlink

    def until_the_cut(path, **how):
        if next(left, None) is None:
            raise PowerCut
        unlink(path, **how)

    with pytest.MonkeyPatch.context() as patch, suppress(PowerCut):
        patch.setattr(Path, "unlink", until_the_cut)
        probation.choose_file(tmp_path / file.FILE, next_version, False)
    with version(next_version, tmp_path) as outbox:
        assert (outbox.backlog(), outbox.cursor("s"), outbox.summary().lost) == (25, b"24", 0)
        assert capture(outbox, range(30)) == 5
    assert format_of(tmp_path) == len(next_version)
    assert not probation.copy_of(tmp_path / file.FILE).exists()


def test_what_a_returned_version_delivered_is_stored_once(server, monkeypatch):
    node = server.enrol("pi")
    capture(node.outbox, range(10))
    with monkeypatch.context() as patch:
        patch.setattr(file, "MIGRATIONS", LATER)
        patch.setattr(file, "choose_file", lambda *given: probation.choose_file(*given[:2], True))
        node.restart()
        capture(node.outbox, range(20))
        node.drain()
        capture(node.outbox, range(30))
    assert server.count() == 20
    node.restart()
    capture(node.outbox, range(40))
    node.drain()
    assert server.count() == server.count("versions") == server.count("readings WHERE proved = 1")
    assert server.count() == 40


def test_a_migration_that_drops_batches_does_not_cost_the_backlog(tmp_path):
    go_on_probation(tmp_path, [*TODAY, "DELETE FROM batch"])
    with version(TODAY, tmp_path) as outbox:
        assert outbox.backlog() == 25


def test_a_migration_that_fails_changes_nothing(tmp_path):
    with pytest.raises(sqlite3.OperationalError):
        go_on_probation(tmp_path, [*TODAY, "DELETE FROM batch;\nNONSENSE"])
    with version(TODAY, tmp_path) as outbox:
        assert outbox.backlog() == 10
    assert [path.name for path in tmp_path.iterdir()] == [file.FILE]


def test_a_copy_that_cannot_be_taken_back_is_kept_and_counts_as_a_loss(tmp_path):
    go_on_probation(tmp_path, [*TODAY, "DROP TABLE total"])
    with version(TODAY, tmp_path) as outbox:
        assert (outbox.backlog(), outbox.cursor("s"), outbox.summary().lost) == (10, b"9", 1)
    assert (tmp_path / "damaged-1.db").exists()


@pytest.mark.parametrize("offset", [0, 4096])
def test_the_copy_is_taken_back_though_the_outbox_is_damaged(tmp_path, offset):
    go_on_probation(tmp_path)
    with (tmp_path / file.FILE).open("r+b") as damaged:
        damaged.seek(offset)
        damaged.write(b"\xff" * 20_000)
    with version(TODAY, tmp_path) as outbox:
        assert (outbox.backlog(), outbox.summary().lost) == (25, 0)


def test_a_copy_that_was_damaged_reuses_no_sequence_of_the_outbox(tmp_path):
    with version(TODAY, tmp_path) as outbox:
        for id in range(3):
            capture(outbox, [id])
            (sequence,) = outbox.ready(1, flush=True)
            outbox.take(sequence), outbox.settle({sequence: Settled(file.State.KEPT)}, 0)
    with version(LATER, tmp_path, on_probation=True) as outbox:
        outbox._file._set_aside()
        capture(outbox, range(10, 15))
    with version(TODAY, tmp_path) as outbox:
        assert outbox.backlog() == 5
        assert capture(outbox, range(20, 25)) == 5


def test_a_return_needs_room_only_for_what_the_probation_changed(tmp_path):
    with version(TODAY, tmp_path) as outbox:
        capture(outbox, range(20_000))
    with version(LATER, tmp_path, on_probation=True) as outbox:
        capture(outbox, range(20_000, 20_010))
    path = tmp_path / file.FILE
    with closing(sqlite.connect(path)) as reader:  # which keeps the log from being deleted
        assert sqlite.version(reader) == len(TODAY)
        probation.choose_file(path, TODAY, False)
        assert Path(f"{path}-wal").stat().st_size < path.stat().st_size / 10
    assert file.summarise(tmp_path).backlog == 20_010


def test_a_return_counts_each_value_of_an_open_window_once(tmp_path):
    rule = MappingRule(window="1d", statistics=["sum"])
    noon = clock.Moment(1_772_366_400, 0)
    for migrations, on_probation in (TODAY, False), (LATER, True), (TODAY, False):
        with version(migrations, tmp_path, on_probation) as outbox:
            items = to_items([Reading("rain", 1, noon)], rule)
            with outbox._file.use(write=True):
                outbox._intake.queue("s", items[1:])
    with closing(Captured(tmp_path)) as outbox:
        outbox.close_windows(all_open=True)
        assert list(outbox.results().values()) == [3]


def test_a_disk_too_full_for_the_return_is_named_and_costs_no_reading(tmp_path, monkeypatch):
    go_on_probation(tmp_path)
    with version(LATER, tmp_path, on_probation=True) as outbox:
        capture(outbox, range(2000))

    def connect(path, plain=sqlite.connect):
        (db := plain(path)).execute("PRAGMA max_page_count = 1")  # so it cannot grow
        return db

    monkeypatch.setattr(sqlite, "connect", connect)
    with pytest.raises(PqcityError, match="disk is too full"):
        probation.choose_file(tmp_path / file.FILE, TODAY, False)
    monkeypatch.undo()
    with version(TODAY, tmp_path) as outbox:
        assert outbox.backlog() == 2000


def test_a_lock_costs_no_reading(tmp_path, monkeypatch):
    go_on_probation(tmp_path)
    with closing(sqlite.connect(tmp_path / file.FILE)) as other, sqlite.transaction(other):
        monkeypatch.setattr(sqlite, "connect", partial(sqlite3.connect, timeout=0))
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            probation.choose_file(tmp_path / file.FILE, TODAY, False)
    monkeypatch.undo()
    with version(TODAY, tmp_path) as outbox:
        assert outbox.backlog() == 25


def test_the_format_before_can_take_back_todays(tmp_path):
    with closing(sqlite.connect(tmp_path / file.FILE)) as db:
        sqlite.migrate(db, TODAY[:-1], "")
    with version(TODAY, tmp_path, on_probation=True) as outbox:
        capture(outbox, range(5))
    probation.choose_file(tmp_path / file.FILE, TODAY[:-1], False)
    assert (file.summarise(tmp_path).backlog, format_of(tmp_path)) == (5, len(TODAY) - 1)


def test_only_a_source_with_readings_in_every_period_is_steady():
    activity = Activity()
    for now in range(7200):
        for name, gives in {
            "each second": True,
            "each minute": now % 60 == 0,
            "hourly, in bulk": now % 3600 > 3400,
            "stopped": now < 6800,
            "new": now > 6600,
        }.items():
            if gives:
                activity.note(name, now)
    assert activity.steady(300, 7200) == ["each second", "each minute"]
    assert activity.steady(43_200, 7200) == ["each second", "each minute"]


def test_another_process_reads_the_copy_that_is_in_use(tmp_path):
    go_on_probation(tmp_path)
    with version(LATER, tmp_path, on_probation=True) as outbox:
        count_unusable(outbox, "s", [Unusable("it is cut short")])
        assert status._unusable(tmp_path)["s"].count == 1
    assert (file.summarise(tmp_path).backlog, file.summarise(tmp_path).lost) == (25, 1)
