"""What the outbox makes of any source's readings: reused ids, the cap on series, and no data."""

import json
import subprocess
from contextlib import closing

import pytest
from msgspec import structs

from pqcity_core.disk import sqlite
from pqcity_node.outbox import Outbox, room, seen
from pqcity_node.outbox.file import FILE, MIGRATIONS
from pqcity_node.outbox.sink import OutboxFull
from pqcity_node.readings import clock
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import stream_items, to_items
from pqcity_node.readings.rule import MappingRule
from support.captured import Captured
from support.release import released

NOON, DAY = 1_740_830_400, 86_400


@pytest.fixture
def sink(tmp_path):
    return Captured(tmp_path)


def send(sink, *messages, **keys):
    """In one capture."""
    rule, items = MappingRule(**keys), []
    for message in messages:
        items += to_items(
            map_message(rule, json.dumps(message).encode(), clock.now(), "t")[0], rule
        )
    sink.capture("device", items)


def reopened(sink, max_series=20_000):
    sink.close()
    sink = Captured(sink.folder)
    sink.config.outbox = structs.replace(sink.config.outbox, max_series=max_series)
    return sink


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("ids", [[*range(10)] * 2, ["well-3"] * 20])
@pytest.mark.parametrize("together", [1, 20])
def test_an_id_that_starts_over_replaces_nothing(sink, time, ids, together):
    messages = [{"id": id, "t": NOON + n, "v": n} for n, id in enumerate(ids)]
    for start in range(0, 20, together):
        send(sink, *messages[start : start + together], id="id", time=time, fields=("v",))
        sink = reopened(sink)
    assert sorted(sink.results().values()) == list(range(20))


def test_the_same_id_and_time_is_a_correction_even_after_a_reset(sink):
    for time, value in [(0, 1), (60, 2), (0, 3), (60, 4), (60, 4)]:
        send(sink, {"id": 1, "t": NOON + time, "v": value}, id="id", time="t")
    assert sink.results() == {("v", "1"): 3, ("v", f"1@{NOON + 60}"): 4}


@pytest.mark.parametrize("name", ["well-3", 71])
@pytest.mark.parametrize("together", [1, 4])
def test_a_steady_value_under_a_devices_name_is_kept_each_time(sink, name, together):
    for _ in range(0, 4, together):
        send(sink, *[{"id": name, "v": 5}] * together, id="id")
        sink = reopened(sink)
    assert list(sink.results().values()) == [5] * 4


def test_with_no_time_a_repeat_is_a_retry_until_its_id_comes_with_other_content(sink):
    for id, value in [("a", 0), ("b", 1), ("b", 1), ("c", 2), ("b", 1), ("b", 3), ("b", 3)]:
        send(sink, {"id": id, "v": value}, id="id")
    assert sorted(sink.results().values()) == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [1, 2])
@pytest.mark.parametrize(
    "later",
    [
        {"t": NOON + 60, "v": 8, "history": [{"t": NOON * 1000, "v": 7.0}]},
        {"t": NOON + 60, "v": 8, "log": [{"t": NOON, "v": 7}, {"t": NOON + 60, "v": 8}]},
        [{"t": NOON, "v": 7}, {"t": NOON + 60, "v": 8}],
    ],
)
def test_a_value_that_is_sent_live_and_in_a_history_is_one_reading(sink, later, together, order):
    messages = [{"t": NOON, "v": 7, "state": "ok"}, later][::order] * 2
    for start in range(0, 4, together):
        send(sink, *messages[start : start + together], time="t")
        sink = reopened(sink)
    found = sorted((series, value) for (series, _), value in sink.results().items())
    assert found == [("state", "ok"), ("v", 7), ("v", 8)]


def test_only_the_same_value_of_the_same_series_is_a_repeat(sink):
    for count in (1, 2):
        send(sink, {"t": NOON, "v": 7, "count": count}, time="t", fields=("v",))
    lists = {"history": [{"t": NOON, "v": 6}], "forecast": [{"t": NOON, "v": 7}]}
    send(sink, lists, time="t")
    found = sorted((series, value) for (series, _), value in sink.results().items())
    assert found == [("forecast.v", 7), ("v", 6), ("v", 7), ("v", 7)]


def test_a_new_card_replaces_no_reading_by_a_counter_that_the_old_one_may_have_seen(sink):
    sink.close()
    Outbox.__init__(sink, sink.folder, sink.config, delivered={"device": NOON})
    send(sink, {"id": 9, "t": NOON, "v": 1}, {"id": 1, "t": NOON + 5, "v": 2}, id="id", time="t")
    assert sink.results() == {("v", "9"): 1, ("v", f"1@{NOON + 5}"): 2}


def test_after_an_upgrade_a_counter_that_may_have_been_used_replaces_nothing(tmp_path):
    with closing(sqlite.connect(path := tmp_path / FILE)) as db:
        sqlite.migrate(db, MIGRATIONS[:2], path)
        with sqlite.transaction(db):
            db.execute("INSERT INTO source (name) VALUES ('device')")
    sink, later = Captured(tmp_path), int(clock.now().clock) + 60
    for _ in range(2):
        send(sink, {"id": 9, "t": NOON, "v": 1}, {"id": 1, "t": later, "v": 2}, id="id", time="t")
    assert sink.results() == {("v", f"9@{NOON}"): 1, ("v", f"1@{later}"): 2}


RELEASED_GATEWAY = """
import sys
from pathlib import Path
from pqcity_node.config import NodeConfig
from pqcity_node.outbox import Outbox
from pqcity_node.sources.messages.mapping import map_message
from pqcity_node.sources.messages.rule import MappingRule
from pqcity_node.sources.readings import to_items
outbox, rule = Outbox(Path(sys.argv[1]), NodeConfig()), MappingRule(id="id", time="t")
for message in sys.argv[2:]:
    outbox.capture("device", to_items(map_message(rule, message.encode(), "t")[0], rule))
"""


def test_after_an_upgrade_the_old_batches_tell_a_retry_from_a_reused_id(tmp_path):
    old = [{"id": id, "t": NOON + 0.25, "v": 1} for id in (5, 6, "well-3")]
    python = released()[: released().index("-m")]
    subprocess.run([*python, "-c", RELEASED_GATEWAY, tmp_path, *map(json.dumps, old)], check=True)
    new = [{"id": id, "t": NOON + DAY, "v": 2} for id in (5, "well-3")]
    sink = Captured(tmp_path)
    for message in [*new, *old] * 2:
        send(sink, message, id="id", time="t")
        sink = reopened(sink)
    expected = {("v", str(one["id"])): 1 for one in old}
    assert sink.results() == expected | {("v", f"{one['id']}@{one['t']}"): 2 for one in new}


def test_changing_names_meet_the_cap_across_restarts(sink, monkeypatch):
    for start in (0, 3, 6):
        sink = reopened(sink, max_series=5)
        send(sink, {"level": start} | {f"f{n}": n for n in range(start, start + 3)})
    assert sink.series().keys() == {"level", "f0", "f1", "f2", "f3"}
    assert (sink.backlog(), sink.summary().lost) == (7, 5)
    assert "outbox.max_series" in sink.errors()["device (series)"]

    present = clock.now()
    for days, message in ((5, {"level": 1}), (10, {"level": 2, "rain": 3})):
        monkeypatch.setattr(clock, "now", lambda days=days: present.shifted(days * DAY))
        send(sink, message)
    assert "rain" in sink.series() and (sink.summary().lost, sink.errors()) == (5, {})


def test_a_large_message_is_kept_whole_or_not_at_all(sink, monkeypatch):
    rule = MappingRule(position=("lat", "lon"))
    message = {f"f{n}": n for n in range(1200)} | {"lat": 48.8, "lon": 9.2}
    readings = map_message(rule, json.dumps(message).encode(), clock.now())[0]
    answers = iter(["full", None])
    monkeypatch.setattr(room, "make_room", lambda *_: next(answers, "full"))
    with pytest.raises(OutboxFull):
        sink.capture("device", stream_items(readings, MappingRule()), b"cursor")
    assert (sink.backlog(), sink.cursor("device")) == (0, None)
    sink.capture("device", stream_items(readings, MappingRule()), b"cursor")
    assert (sink.backlog(), sink.cursor("device")) == (1202, b"cursor")

    answers = iter([None])
    sink.capture("bus", stream_items(readings, rule))
    assert sum(b"[9.2,48.8]" in body for body in sink.bodies()) == 1202


def test_a_higher_cap_ends_the_trouble(sink):
    for most in (1, 3):
        sink = reopened(sink, max_series=most)
        send(sink, {"a": 1, "b": 2})
    assert (sink.series().keys(), sink.errors()) == ({"a", "b"}, {})


@pytest.mark.parametrize("remedy", [{"expect_text": True}, {"pattern": r"T:(?P<t>\d+)"}])
def test_a_source_of_only_text_says_so(sink, remedy):
    send(sink, "T:21 H:40")
    assert "only text" in sink.errors()["device (series)"]
    send(sink, "T:21 H:40", **remedy)
    send(sink, "a banner")
    assert not sink.errors()


@pytest.mark.parametrize("together", [1, 4])
def test_a_series_keeps_its_first_unit(sink, together):
    messages = [{"p": text} for text in ("900 W", "1.2 kW", "950 W", "1.3 kW")]
    for start in range(0, 4, together):
        send(sink, *messages[start : start + together])
        sink = reopened(sink)
    found = sorted((series, value) for (series, _), value in sink.results().items())
    assert found == [("p", 900), ("p", 950), ("p (kW)", 1.2), ("p (kW)", 1.3)]
    assert {name: info["unit"] for name, info in sink.series().items()} == {
        "p": "W",
        "p (kW)": "kW",
    }


def test_a_series_keeps_its_unit_when_a_full_outbox_forgets_keys(sink):
    send(sink, {"p": "900 W"})
    with sink._file.use(write=True) as db:
        seen.trim(db, 0)
    send(sink, {"p": "1.2 kW"})
    assert {name: one["unit"] for name, one in sink.series().items()} == {"p": "W", "p (kW)": "kW"}


def test_no_data_is_a_number_however_it_is_written(sink):
    send(sink, {"a": -99, "b": "-99.0", "c": "-99 °C", "d": False, "e": 1}, no_data=[-99, 0])
    assert sorted(series for series, _ in sink.results()) == ["d", "e"]


def test_no_data_in_observations_is_left_out_unless_it_corrects_a_value(sink):
    path = sink.folder / "saved.json"
    for results in ([1, -99, 3], [1, -99, -99.0], [1, -99, -99.0, 4]):
        rows = [
            {"@iot.id": id, "phenomenonTime": clock.iso(NOON + id), "result": result}
            for id, result in enumerate(results, 1)
        ]
        path.write_text(json.dumps({"value": rows}))
        sink.once(path, no_data=-99, since="all", name="saved")
    assert [json.loads(body)["result"] for body in sink.bodies()] == [1, 3, None, 4]
    assert len(sink.current()) == 3


def forget_by_trimming(sink):
    with sink._file.use(write=True) as db:
        seen.trim(db, 0)


def forget_by_damage(sink):
    sink._file._set_aside()


@pytest.mark.parametrize("forget", [forget_by_trimming, forget_by_damage])
@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("id", [1, "msg-1f"])
def test_an_id_whose_note_is_forgotten_replaces_nothing(sink, forget, time, id):
    for value, seconds in enumerate([0, 60, -60]):
        send(sink, {"id": id, "t": NOON + seconds, "v": value}, id="id", time=time, fields=("v",))
        forget(sink)
        sink = reopened(sink)
    assert sorted(sink.results().values()) == [0, 1, 2]


def test_retries_and_corrections_keep_their_ids_once_other_notes_are_forgotten(sink):
    send(sink, *({"id": n, "t": NOON + n, "v": 0} for n in range(600)), id="id", time="t")
    with sink._file.use(write=True) as db:
        seen.trim(db, db.execute("SELECT total(key_bytes) FROM source").fetchone()[0] - 1)
    for value in (1, 1, 2):
        for id, seconds in (599, 599), (1, 900):
            send(sink, {"id": id, "t": NOON + seconds, "v": value}, id="id", time="t")
    found = sink.results()
    assert len(found) == 601
    assert [found["v", id] for id in ("1", "599", f"1@{NOON + 900}")] == [0, 2, 2]


def test_a_values_own_unit_outranks_the_unit_beside_it(sink):
    for text in ("900", "1.2 kW"):
        send(sink, {"k": "p", "v": text, "u": "W"}, key="k", value="v", unit="u")
    assert {name: one["unit"] for name, one in sink.series().items()} == {"p": "W", "p (kW)": "kW"}
