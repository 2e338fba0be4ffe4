"""Files that grow, tear, rotate and outlive their card."""

import gzip
import json
import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pqcity_core.protocol.records import Kind
from pqcity_node.inputs.sensorthings import SensorThingsInput, file, jsonlines
from pqcity_node.outbox.settings import OutboxConfig
from support.captured import Captured, until
from support.city import observation, write_page
from support.source_runs import kinds, read_once


@pytest.fixture
def sink(tmp_path):
    with closing(Captured(tmp_path)) as sink:
        yield sink


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


def lines(ids, result=None, later=0):
    rows = (observation(id, result, 1_700_000_000 + id + later) for id in ids)
    return b"".join(json.dumps(row).encode() + b"\n" for row in rows)


def append(path, text):
    with path.open("ab") as stream:
        stream.write(text)


def ids(sink):
    return [json.loads(body)["@iot.id"] for body in sink.bodies()]


def sources(sink):
    """The current results of each source."""
    found = {}
    for (name, _, _), body in sink.current().items():
        found.setdefault(name, []).append(json.loads(body)["result"])
    return sorted(found.values())


TEARS = {
    "in a string": b'{"@iot.id":9,"phenomenonTi',
    "after a comma": b'{"@iot.id":9,',
    "after a nested object": b'{"@iot.id":9,"parameters":{"result":1}',
    "in a character": '{"@iot.id":9,"result":"é'.encode()[:-1],
    "zeros": bytes(5000),
    "an end with no start": b'00Z","result":4}',
}


@pytest.mark.parametrize("tear", TEARS)
@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize("line_end", [b"\n", b""], ids=["own line", "joined to the next"])
def test_a_torn_line_costs_only_itself_and_is_counted_once(sink, log, tear, before, line_end):
    log.write_bytes(lines(range(before)) + TEARS[tear] + line_end + lines(range(before, 5)))
    sink.once(log)
    append(log, lines([5]))
    sink.once(log)
    assert (ids(sink), sink.summary().lost) == (list(range(6)), 1)


@settings(max_examples=30)
@given(st.lists(st.none() | st.integers(1, 60), max_size=20), st.integers(200, 900))
def test_tears_at_any_place_and_window(tmp_path_factory, cuts, window):
    folder, cuts = tmp_path_factory.mktemp("log"), [None, *cuts]
    text = b"".join(lines([id])[:cut].rstrip() + b"\n" for id, cut in enumerate(cuts))
    (folder / "log").write_bytes(text)
    with closing(Captured(folder)) as sink, pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonlines, "WINDOW", window)
        sink.once(folder / "log")
        assert ids(sink) == [id for id, cut in enumerate(cuts) if cut is None]
        assert sink.summary().lost == len(cuts) - cuts.count(None)


def test_an_unfinished_last_line_is_counted_until_it_is_completed(sink, log):
    log.write_bytes(lines(range(4))[:-20])
    for _ in range(2):
        sink.once(log)
        assert (ids(sink), sink.summary().lost) == ([0, 1, 2], 1)
    assert "unreadable lines: 1" in (
        found := SensorThingsInput(url=str(log)).open(log.parent).check()
    )
    assert "line 4" in found
    append(log, lines([3])[-20:])
    sink.once(log)
    assert (ids(sink), sink.summary().lost) == ([0, 1, 2, 3], 0)


def test_a_running_node_gives_the_writer_time_to_finish_a_line(sink, log, monkeypatch):
    monkeypatch.setattr(file, "UNFINISHED_POLLS", 10**9)
    log.write_bytes(lines(range(4))[:-20])
    with sink.running(log, interval=0.01):
        until(lambda: sink.backlog() == 3)
        append(log, lines([3])[-20:] + lines([4])[:-20])
        until(lambda: sink.backlog() == 4)
        assert sink.summary().lost == 0
        monkeypatch.setattr(file, "UNFINISHED_POLLS", 2)
        until(lambda: sink.summary().lost == 1)


def test_an_indented_response_between_lines_is_no_tear(sink, log):
    page = json.dumps({"value": [observation(1)]}, indent=2).encode()
    log.write_bytes(lines([0]) + page + b"\n" + TEARS["in a string"] + b"\n" + lines([2]))
    sink.once(log)
    assert (ids(sink), sink.summary().lost) == ([0, 1, 2], 1)


def test_rows_and_their_corrections_go_once_however_the_file_changes(sink, log):
    log.write_bytes(lines(range(500)) + lines(range(500), "corrected"))
    for id in range(500, 510):
        sink.once(log)
        append(log, lines([id]))
    sink.once(log)
    assert len(sink.records()) == 1010
    log.write_bytes(log.read_bytes().partition(b"\n")[2] + lines([7], "again"))
    sink.once(log)
    assert len(sink.records()) == 1011
    assert (sink.results()["", "7"], sink.results()["", "8"]) == ("again", "corrected")


def test_a_correction_that_is_taken_out_of_the_file_is_undone(sink, log):
    for text in (lines([1, 2]) + lines([2], "wrong"), lines([1, 2])):
        log.write_bytes(text)
        sink.once(log)
    assert sink.results() == {("", "1"): 1, ("", "2"): 2}


def test_a_log_with_more_keys_than_the_outbox_keeps_is_not_sent_again(sink, log):
    sink.config.outbox = OutboxConfig(max_mb=0.3)
    for more in (range(4000), [4000]):
        append(log, lines(more))
        sink.once(log)
    assert ids(sink) == list(range(4001))


@pytest.mark.parametrize("turns", ["aBA", "abBA", "abAB", "AB", "aABb"])
def test_two_logs_that_begin_alike_stay_apart(sink, tmp_path, turns):
    """A small letter reads that log as it is, and a capital first adds its own rows."""
    for name in "ab":
        (tmp_path / name).write_bytes(lines([0], ""))
    for turn in turns:
        if turn.isupper():
            append(tmp_path / turn.lower(), lines([1, 2], turn))
        sink.once(tmp_path / turn.lower())
    assert sources(sink) == [["", "A", "A"], ["", "B", "B"]]


def test_a_log_that_has_grown_and_moved_stays_one_source(sink, log):
    for more in ([0], [1, 2]):
        append(log, lines(more))
        sink.once(log)
    moved = log.rename(log.with_name("moved"))
    for id in (3, 4):
        append(moved, lines([id]))
        sink.once(moved)
    assert (sources(sink), ids(sink)) == ([[0, 1, 2, 3, 4]], [0, 1, 2, 3, 4])


def compress(log):
    log.with_name("log.jsonl.1.gz").write_bytes(gzip.compress(log.read_bytes()))


ROTATIONS = {
    "numbered": lambda log: log.rename(log.with_name("log.jsonl.1")),
    "any name": lambda log: log.rename(log.with_name("yesterday")),
    "copied": lambda log: log.with_name("log-20260131.jsonl").write_bytes(log.read_bytes()),
    "compressed": compress,
}


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("read_while_empty", [False, True])
def test_a_rotated_log_keeps_its_tail(sink, log, rotation, read_while_empty):
    log.write_bytes(lines([0, 1]))
    sink.once(log)
    log.with_name("log-2.jsonl").write_bytes(lines([70]))  # another sensor's
    append(log, lines([2, 3]) + TEARS["in a string"])
    ROTATIONS[rotation](log)
    log.write_bytes(b"")
    if read_while_empty:
        sink.once(log)
    append(log, lines([4]))
    sink.once(log)
    assert (sources(sink), sink.summary().lost) == ([[0, 1, 2, 3, 4]], 1)


def test_logs_that_came_and_went_while_the_node_was_off_are_read(sink, log):
    log.write_bytes(lines([1]))
    sink.once(log)
    then = log.stat().st_mtime
    for number, rows in [(3, [0]), (2, [1, 2]), (1, [3])]:
        (old := log.with_name(f"log.jsonl.{number}")).write_bytes(lines(rows))
        os.utime(old, (then, then + 200 - 100 * number))
    log.write_bytes(lines([4]))
    sink.once(log)
    assert ids(sink) == [1, 2, 3, 4]


def test_a_log_whose_ids_begin_again_hides_nothing(sink, log):
    log.write_bytes(lines([1, 2], "old"))
    sink.once(log)
    log.unlink()
    for id in (1, 2):
        append(log, lines([id], "new", later=100))
        sink.once(log)
    assert sources(sink) == [["new", "new"], ["old", "old"]]


def test_a_row_whose_time_is_corrected_stays_one_reading(sink, log):
    for text in (lines([1, 2]), lines([1]) + lines([2], later=100)):
        log.write_bytes(text)
        sink.once(log)
    assert (sources(sink), len(sink.records())) == ([[1, 2]], 3)


@pytest.mark.parametrize("change", ["grown", "moved", "rotated", "server tells nothing"])
def test_a_replacement_card_doubles_no_row_of_a_file(server, tmp_path, change):
    path, old = tmp_path / "page.json", server.enrol("pi")
    for rows in [range(3)] + [range(3, 6)] * (change == "rotated"):
        read_once(old.outbox, write_page(path, rows))
    old.drain()
    if change == "moved":
        path = path.rename(tmp_path / "moved.json")
    write_page(path, range(3 * (change == "rotated"), 200))
    new = server.enrol("pi", tmp_path / "new card", replace=True)
    if change == "server tells nothing":
        new.outbox.delivered = dict
    read_once(new.outbox, path)
    new.drain()
    assert (server.count(), server.count("series")) == (200, 1)


def test_a_replacement_card_keeps_two_logs_that_begin_alike_apart(server, tmp_path):
    card = server.enrol("pi")
    for names, rows in [("ab", [1]), ("bac", [2])]:
        for name in names:
            start = b"" if (tmp_path / name).exists() else lines([0])
            append(tmp_path / name, start + lines(rows, name))
            read_once(card.outbox, tmp_path / name)
        card.drain()
        card = server.enrol("pi", tmp_path / f"card after {names}", replace=True)
    counts = server.db.rows("SELECT count(*) FROM readings GROUP BY source ORDER BY 1")
    assert counts == [(2,), (3,), (3,)]


@pytest.mark.parametrize("declared", [{"noDataValue": -9999}, {"no_data_value": "-9999.0"}])
def test_a_no_data_value_goes_ahead_of_the_readings(sink, log, declared):
    stream = {"@iot.id": 7, "name": "Level", "properties": declared}
    log.write_text(json.dumps(stream | {"Observations": [observation(1, -9999)]}))
    sink.once(log)
    assert kinds(sink) == [("7", Kind.SERIES), ("7", Kind.READING)]
    assert sink.series()["7"] == {"name": "Level", "no_data": -9999}


def test_a_multidatastream_in_a_file_keeps_its_series_and_gains_its_components(sink, log):
    stream = {"@iot.id": 7, "unitOfMeasurements": [{"symbol": "m"}, {"symbol": "s"}]}
    log.write_text(json.dumps(stream | {"Observations": [observation(1, [2, 3])]}))
    sink.once(log)
    expected = {"multi-7": [2, 3], "multi-7[0]": 2, "multi-7[1]": 3}
    assert {series: result for (series, _), result in sink.results().items()} == expected
    assert sink.series()["multi-7[1]"]["unit"] == "s"


def test_a_replacement_card_does_not_repeat_a_logs_corrections(server, tmp_path):
    card, path = server.enrol("pi"), tmp_path / "log"
    append(path, lines([1, 2]) + lines([1], "corrected"))
    read_once(card.outbox, path)
    card.drain()
    before = server.db.rows("SELECT id, standing FROM versions ORDER BY id")
    card = server.enrol("pi", tmp_path / "new card", replace=True)
    read_once(card.outbox, path)
    card.drain()
    assert len(before) == 3
    assert server.db.rows("SELECT id, standing FROM versions ORDER BY id") == before
