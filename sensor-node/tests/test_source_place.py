"""A service source keeps its place and its readings' identity, whatever changes around it."""

import json
import time
from contextlib import closing

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind
from pqcity_node.inputs.sensorthings import client, intervals
from support.captured import Captured, until
from support.sensorthings import NOW, Service, iso
from support.source_runs import kinds, read_once

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400


@pytest.fixture
def sink(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0))
    with closing(Captured(tmp_path)) as sink:
        yield sink


@pytest.fixture
def service():
    with Service() as service:
        yield service


def name_of(service):
    return service.origin.removeprefix("http://") + "/sta"


def results(sink):
    return sorted(json.loads(body)["result"] for body in sink.current().values())


def test_a_date_that_stays_ahead_gives_way_to_the_nodes_clock(sink, service):
    service.now = time.time() + 30 * DAY
    for id in (1, 2):
        service.put(id, time.time() - 60, id)
        sink.once(service.url)
    assert results(sink) == [1, 2]


def test_a_nodes_clock_that_is_behind_gives_way_to_the_observations(sink, service):
    service.now = time.time() + 30 * DAY
    service.put(1, service.now - 10 * DAY, 1)
    service.put(2, service.now - 60, 2)
    sink.once(service.url)
    assert results(sink) == [2]


def test_a_running_source_recovers_when_the_date_comes_right(sink, service):
    service.now = NOW + 30 * DAY
    service.put(1, NOW - 5 * HOUR, 1)
    with sink.running(service.url, interval=0.01):
        until(lambda: len(service.requests) > 15)
        service.now = NOW
        service.put(2, NOW, 2)
        until(lambda: sink.backlog() == 2)


def test_a_date_that_is_behind_for_a_moment_brings_no_history(sink, service):
    service.put(1, NOW - 31 * DAY, 1)
    service.put(2, NOW, 2)
    for service.now in (NOW, NOW - 30 * DAY, NOW):
        sink.once(service.url)
    assert results(sink) == [2]


def test_a_since_in_the_future_is_reported_and_holds_only_while_it_is_set(sink, service):
    service.put(1, NOW - 2 * HOUR, 1)
    service.put(2, NOW, 2)
    sink.once(service.url, since="2062-01-01")
    assert sink.backlog() == 0 and "before 2062-01-01" in sink.errors()[name_of(service)]
    service.now = NOW + WEEK
    sink.once(service.url)
    assert (results(sink), sink.errors()) == ([2], {})


@pytest.mark.parametrize("faults", [(), ("no datastream filter",)], ids=str)
def test_another_datastream_in_the_list_opens_no_gap(sink, service, faults):
    service.faults.update(faults)
    service.put(1, NOW, 1)
    sink.once(service.url, datastreams=[1])
    service.now = NOW + WEEK
    service.put(2, NOW + DAY, 2)
    service.put(3, service.now, 3, datastream=2)
    sink.once(service.url, datastreams=[1, 2])
    assert (results(sink), len(sink.records())) == ([1, 2, 3], 3)


def test_datastreams_that_take_turns_each_keep_their_place(sink, service):
    for id, (week, stream) in enumerate([(0, 1), (1, 2), (2, 2), (3, 2)], 1):
        service.now = NOW + week * WEEK
        service.put(id, service.now, id, stream)
        sink.once(f"{service.url}/Datastreams({stream})")
    service.put(5, NOW + DAY, 5)
    sink.once(f"{service.url}/Datastreams(1)")
    assert results(sink) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("reset", [False, True])
def test_a_replacement_card_goes_on_from_what_the_server_has(server, service, tmp_path, reset):
    old = server.enrol("pi")
    for start in [NOW - 100] * reset + [NOW]:
        service.rows.clear()
        for id in (1, 2):
            service.put(id, start - 3 + id, start + id)
        read_once(old.outbox, service.url)
    old.drain()
    for day in range(1, 11):
        service.put(2 + day, NOW + day * DAY, day)
    service.put(0, NOW - WEEK, "from before the first card")
    service.now = NOW + 10 * DAY
    new = server.enrol("pi", tmp_path / "new card", replace=True)
    read_once(new.outbox, service.url)
    new.drain()
    assert (server.count(), server.count("series")) == (12 + 2 * reset, 1 + reset)


def publish(service, ids, start, first_result):
    for n, id in enumerate(ids):
        service.put(id, start + n, first_result + n)
    service.now = start + len(ids)


@pytest.mark.parametrize("faults", [(), ("order fails", "newest first")], ids=str)
@pytest.mark.parametrize(("rows", "first_result"), [(1, 100), (20, 100), (20, 0), (150, 100)])
def test_a_reset_of_ids_hides_nothing_and_is_reported(sink, service, faults, rows, first_result):
    service.faults.update(faults)
    publish(service, range(1, 21), NOW, 0)
    sink.once(service.url)
    service.rows.clear()
    publish(service, range(1, rows + 1), NOW + HOUR, first_result)
    for _ in range(2):
        sink.once(service.url)
        assert len(sink.current()) == len(sink.records()) == 20 + rows
        assert "has reset its ids" in sink.errors()[name_of(service)]
    assert {source for source, _ in sink.records(Kind.SERIES)} == {
        name_of(service),
        name_of(service) + "#2",
    }
    service.now += WEEK + HOUR
    sink.once(service.url)
    assert sink.errors() == {}


def test_a_reset_is_noticed_after_the_low_ids_are_forgotten(sink, service):
    for week in range(3):
        publish(service, range(10 * week + 1, 10 * week + 11), NOW + week * WEEK, 10 * week)
        sink.once(service.url)
    with sink.running(service.url, interval=0.01):
        service.rows = {}
        publish(service, [1, 2], service.now + 1, 30)
        until(lambda: sink.backlog() == 32 and sink.errors())
    assert results(sink) == list(range(32))


def test_a_service_that_is_restored_from_a_backup_doubles_nothing(sink, service):
    publish(service, range(1, 21), NOW, 0)
    sink.once(service.url)
    service.rows = {id: row for id, row in service.rows.items() if id <= 10}
    publish(service, [11, 12], NOW + HOUR, 20)
    sink.once(service.url)
    assert results(sink) == list(range(22))


CORRECTIONS = {
    "the newest row's time": {20: (NOW + 500, 19)},
    "an old row's time and result": {1: (NOW + 500, 77)},
    "every result": {id: (NOW + id - 1, -id) for id in range(1, 21)},
    "every time, forward": {id: (NOW + id + 9, id - 1) for id in range(1, 21)},
    "every time, back": {id: (NOW + id - 600, id - 1) for id in range(1, 21)},
}


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_a_correction_is_no_reset(sink, service, correction):
    publish(service, range(1, 21), NOW, 0)
    sink.once(service.url)
    for id, (when, result) in CORRECTIONS[correction].items():
        service.put(id, when, result)
    service.now = NOW + 600
    sink.once(service.url)
    assert (len(sink.current()), sink.errors()) == (20, {})
    assert len(sink.records()) == 20 + len(CORRECTIONS[correction])


def test_a_service_that_overwrites_one_row_for_each_series_is_not_reset(sink, service):
    for turn in range(3):
        for stream in (1, 2):
            service.put(stream, NOW - 10 + turn, turn, stream)
        sink.once(service.url)
    assert (results(sink), sink.errors()) == ([2, 2], {})


@pytest.mark.parametrize(("few_rows", "faults"), [(5, ()), (100, ("ignores not",))], ids=str)
def test_a_week_long_observation_is_found_once(sink, service, monkeypatch, few_rows, faults):
    monkeypatch.setattr(intervals, "FEW_ROWS_ON_LOOPBACK", few_rows)
    service.faults.update(faults)
    for day in range(10):
        service.now = NOW + day * DAY
        service.put(day + 1, service.now, day)
        if day == 6:
            service.put(99, f"{iso(service.now - WEEK)}/{iso(service.now)}", 99)
        sink.once(service.url)
    assert (results(sink), len(sink.records())) == ([*range(10), 99], 11)


def test_a_no_data_value_goes_ahead_of_the_readings_of_a_new_series(sink, service):
    service.properties = {1: {"noDataValue": -9999}, 2: {"noDataValue": "none"}, 3: {"nodata": 0}}
    service.put(1, NOW - 2, -9999)
    service.put(2, NOW - 2, 5, datastream=2)
    with sink.running(service.url, interval=0.01):
        until(lambda: sink.backlog() == 2)
        service.put(3, NOW, 0, datastream=3)
        until(lambda: sink.backlog() == 3)
    assert [info.get("no_data") for info in sink.series().values()] == [-9999, None, 0]
    for series in "13":
        assert [kind for s, kind in kinds(sink) if s == series] == [Kind.SERIES, Kind.READING]


def test_each_component_of_a_multidatastream_is_a_series(sink, service):
    service.put(1, NOW, 20)
    service.put(2, NOW, b"[3.50, 270]", datastream=-1)
    service.put(3, NOW, [4, None], datastream=-2)
    for _ in range(2):
        sink.once(service.url)
    assert {series: result for (series, _), result in sink.results().items()} == {
        "1": 20,
        "multi-1[0]": 3.5,
        "multi-1[1]": 270,
        "multi-2[0]": 4,
        "multi-2[1]": None,
    }
    assert len(sink.records()) == len(sink.series()) == 5
    assert sum(b'"result":3.50,' in body for body in sink.bodies()) == 1
    described = {"name": "mast 1: direction", "property": "direction", "unit": "°"}
    assert sink.series()["multi-1[1]"] == described


def test_a_datastream_that_does_not_exist_is_reported_until_it_does(sink, service):
    service.put(1, NOW - 1, 1)
    for url, settings in [("", {"datastreams": [7]}), ("/Datastreams(7)", {})]:
        with pytest.raises(PqcityError, match="no Datastream 7"):
            sink.once(service.url + url, **settings)
    with sink.running(service.url, datastreams=[1, 7], interval=0.01):
        until(lambda: sink.backlog() == 1 and "no Datastream 7" in str(sink.errors()))
        service.put(2, NOW, 2, datastream=7)
        until(lambda: sink.backlog() == 2 and not sink.errors())


def test_a_reset_is_noticed_in_a_backfill(sink, service):
    publish(service, [1, 2], NOW, 0)
    sink.once(service.url, datastreams=[1])
    service.rows.clear()
    publish(service, [1, 2], NOW + DAY, 2)
    service.now += DAY
    sink.once(service.url)
    assert results(sink) == [0, 1, 2, 3]


def test_a_quiet_datastream_that_has_rows_but_no_description_is_not_missing(sink, service):
    service.put(1, NOW - WEEK, 1)
    service.intercept = lambda request: (404, b"") if request.route.endswith(")") else None
    sink.once(service.url + "/Datastreams(1)")
    assert sink.errors() == {}


@pytest.mark.parametrize("faults", [(), ("order fails", "newest first")], ids=str)
@pytest.mark.parametrize("kept", [0, 2], ids=["emptied", "restored"])
def test_a_replacement_card_notices_a_reset_of_ids(server, service, tmp_path, faults, kept):
    service.faults.update(faults)
    old = server.enrol("pi")
    publish(service, range(1, 6), NOW, 0)
    read_once(old.outbox, service.url)
    old.drain()
    service.rows = {id: row for id, row in service.rows.items() if id <= kept}
    publish(service, [3, 4], NOW + DAY, 10)
    new = server.enrol("pi", tmp_path / "new card", replace=True)
    for _ in range(2):
        read_once(new.outbox, service.url)
        new.drain()
    assert server.count() == server.count("versions") == 7 + kept
    assert f"{name_of(service)}#2." in new.outbox.summary().errors[name_of(service)]


@pytest.mark.parametrize("keys", [{}, {"datastreams": [1]}], ids=str)
@pytest.mark.parametrize(
    "newest", [NOW - 0.123456, f"{iso(NOW - 9)}/{iso(NOW)}", NOW + 52 * WEEK], ids=range(3)
)
def test_a_replacement_card_sees_no_reset_where_none_was(server, service, tmp_path, newest, keys):
    old = server.enrol("pi")
    service.put(1, NOW - 60, 1)
    service.put(2, newest, 2, datastream=2)
    read_once(old.outbox, service.url)
    old.drain()
    publish(service, [3], NOW + HOUR, 3)
    new = server.enrol("pi", tmp_path / "new card", replace=True)
    read_once(new.outbox, service.url, **keys)
    new.drain()
    assert (server.count("series"), new.outbox.summary().errors) == (2, {})
