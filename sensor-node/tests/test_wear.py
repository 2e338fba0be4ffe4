"""What two years do to a card and a board: full outboxes, damaged ones, heat and bad power."""

import os
import shutil
import time
from contextlib import suppress

import pytest
from msgspec import json

from pqcity_core.errors import PqcityError
from pqcity_node.outbox import Settled, State, Summary, room, timesync
from pqcity_node.outbox.settings import OutboxConfig
from pqcity_node.outbox.sink import OutboxFull
from pqcity_node.upkeep import health, status
from support.simulator import reading

PAGE = 4096
CAP_MB = 0.25


def bulky(batch):
    """Ten readings that compress to about 3 kB."""
    return [reading(10 * batch + n, result=os.urandom(250).hex()) for n in range(10)]


def fill(node, batches):
    """Counts the readings that were taken."""
    for batch in range(batches):
        try:
            node.capture(*bulky(batch))
        except OutboxFull:
            return 10 * batch
    return 10 * batches


def beat(node):
    """What the operator sees after a heartbeat."""
    node.sender.beat(json.encode(health.status(node.folder, node.outbox.summary(), 900)))
    node.settle()
    return node.server.db.row("SELECT lost, source_errors FROM nodes")


def test_a_full_outbox_pauses_and_loses_nothing(server):
    node = server.enrol("pi", batch_size=10, outbox=OutboxConfig(max_mb=CAP_MB))
    taken = fill(node, 200)
    assert 300 < taken < 700
    assert "outbox is full" in node.outbox.summary().errors["outbox"]
    assert "outbox is full" in beat(node)[1]
    node.drain()
    node.capture(*bulky(200))  # receipted batches give way
    node.drain()
    assert server.count() == taken + 10
    assert beat(node) == (0, None)


def test_drop_oldest_keeps_the_newest_and_counts_the_rest(server):
    limit = OutboxConfig(max_mb=CAP_MB, when_full="drop-oldest")
    node = server.enrol("pi", batch_size=10, outbox=limit)
    assert fill(node, 200) == 2000
    node.restart()
    assert (node.folder / "outbox.db").stat().st_size < 1.1 * CAP_MB * room.MB
    node.drain()
    lost, _ = beat(node)
    assert 1000 < lost < 2000
    assert sorted(map(int, server.values())) == list(range(lost, 2000))
    assert status.report(node.folder).heartbeat.lost == lost


@pytest.mark.parametrize("policy", ["pause", "drop-oldest"])
def test_a_disk_that_others_have_filled_costs_no_backlog(server, monkeypatch, policy):
    node = server.enrol("pi", batch_size=10, outbox=OutboxConfig(when_full=policy))
    fill(node, 5)
    usage = shutil.disk_usage(node.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
    with pytest.raises(OutboxFull, match="disk is full"):
        node.capture(*bulky(5))
    node.drain()
    assert (server.count(), node.outbox.summary().lost) == (50, 0)


def spoil(path, where):
    with path.open("r+b") as file:
        file.seek(0 if where == "header" else path.stat().st_size // PAGE // 2 * PAGE)
        file.write(b"\xa5" * PAGE)


@pytest.mark.parametrize("when", ["at start", "while running"])
@pytest.mark.parametrize("where", ["header", "middle"])
def test_a_corrupt_outbox_is_set_aside_and_the_node_carries_on(server, where, when):
    node = server.enrol("pi", batch_size=10)
    fill(node, 40)
    node.restart()  # all is in the main file, and none of it in memory
    if when == "at start":
        node.outbox.close()
    spoil(node.folder / "outbox.db", where)
    if when == "at start":
        node.restart()
    else:
        node.outbox._file.db.execute("PRAGMA shrink_memory")
    for _ in range(2):  # as a source does
        with suppress(OutboxFull):
            node.capture(reading(9999))
            break
    node.drain()
    lost, errors = beat(node)
    assert [path.name for path in node.folder.glob("damaged-*.db")] == ["damaged-1.db"]
    assert "damaged-1.db" in errors and "9999" in server.values()
    if where == "middle":
        assert server.count() >= 381  # a page holds two batches at most
        assert server.count() + lost == 401


def test_status_names_a_damaged_outbox(server):
    node = server.enrol("pi")
    node.outbox.close()
    spoil(node.folder / "outbox.db", "header")
    with pytest.raises(PqcityError, match="Start the node"):
        status.report(node.folder)


def test_quarantined_batches_can_be_tried_again(server):
    node = server.enrol("pi")
    node.capture(reading(1), reading(2))
    node.outbox.settle({1: Settled(State.REJECTED)}, 0)
    node.drain()
    assert (server.count(), status.report(node.folder).heartbeat.quarantined) == (0, 2)
    assert [status.retry(node.folder), status.retry(node.folder)] == [2, 0]
    node.restart()
    node.drain()
    assert server.count() == 2


FIRMWARE = "sys/devices/platform/soc/soc:firmware/get_throttled"
ALARM = {"sys/class/hwmon/hwmon1/in0_lcrit_alarm": "1\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (None, None, None)),
        ({health.TEMPERATURE: "47236\n", FIRMWARE: "50005\n"}, (47.236, 0x50005, None)),
        (ALARM | {"sys/class/hwmon/hwmon1/name": "rpi_volt\n"}, (None, 1, None)),
        (ALARM | {"sys/class/hwmon/hwmon1/name": "ina238\n"}, (None, None, None)),
        ({f"{timesync.TIMESYNC}/synchronized": ""}, (None, None, True)),
        ({f"{timesync.TIMESYNC}/other": ""}, (None, None, False)),
    ],
)
def test_the_heartbeat_reads_what_the_board_offers(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "ROOT", tmp_path)
    monkeypatch.setattr(timesync, "ROOT", tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = health.status(tmp_path, Summary(), 900)
    assert (found.temperature, found.throttled, found.clock_synced) == expected


def test_a_backlog_from_before_the_clock_was_set_has_no_age(tmp_path):
    assert health.status(tmp_path, Summary(backlog=1, oldest=60.0), 900).backlog_age is None
    aged = health.status(tmp_path, Summary(backlog=1, oldest=time.time() - 500), 900)
    assert 500 <= aged.backlog_age < 600
