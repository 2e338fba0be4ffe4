"""Times, text and passwords in messages, and rows as messages."""

import json
import tomllib
from datetime import datetime

import pytest

from pqcity_core.disk import config
from pqcity_core.errors import PqcityError
from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind
from pqcity_node.readings import dating
from pqcity_node.readings.clock import Moment, iso
from pqcity_node.readings.decode import pattern
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import as_number, to_items
from pqcity_node.readings.redaction import redact
from pqcity_node.readings.rows import Column, RowMapping
from pqcity_node.readings.rule import FieldRule, MappingRule
from pqcity_node.readings.unusable import Unusable
from support.city import sample

NOW = 1_780_000_000  # 2026-05-28T20:26:40Z
AUTUMN = 1_792_888_200  # 02:30 in Berlin, for the first time, on 2026-10-25


def mapped(message, now=NOW, waited=False, **keys):
    text = message if isinstance(message, str) else json.dumps(message)
    rule = config.convert(keys, MappingRule)
    return map_message(rule, text.encode(), Moment(now, 0), "topic", waited=waited)


def seconds(reading):
    time = reading.time
    return datetime.fromisoformat(time).timestamp() if isinstance(time, str) else time.clock


def dated(message, now=NOW, **keys):
    """(series, value, seconds before `now`), of a message that is wholly usable."""
    readings, unusable = mapped(message, now, **keys)
    assert not unusable
    return [(one.series, as_number(one.result), now - seconds(one)) for one in readings]


def values(message, **keys):
    readings, unusable = mapped(message, **keys)
    assert not unusable
    return {
        one.series: (one.result if type(one.result) is str else as_number(one.result), one.unit)
        for one in readings
    }


def test_a_history_may_have_its_times_as_keys():
    before, earlier = iso(NOW - 60), iso(NOW - 120)
    history = {earlier: 7, before: 8}
    assert dated({"level": history, "flow": history, "volts": 3}) == [
        ("level", 7, 120),
        ("level", 8, 60),
        ("flow", 7, 120),
        ("flow", 8, 60),
        ("volts", 3, 0),
    ]
    assert dated({"history": {before: {"c": 5, "rh": 60}}}) == [("c", 5, 60), ("rh", 60, 60)]
    in_epochs = {str(NOW - 120): {"c": 4}, str((NOW - 60) * 1000): {"c": 5}}
    assert dated({"log": in_epochs}) == [("c", 4, 120), ("c", 5, 60)]
    assert dated({"meters": {"1700012345": 6}}) == [("meters.1700012345", 6, 0)]
    again = mapped({"level": {before: 8, iso(NOW): 9}}).readings[0]
    assert again.id == mapped({"level": history}).readings[1].id


def test_no_data_may_be_set_for_one_field():
    rule = config.convert({"no_data": {"wind": 99}}, MappingRule)
    readings, _ = map_message(rule, b'{"wind": 99, "rh": 99}', Moment(NOW, 0))
    assert {item.record.series for item in to_items(readings, rule)} == {"rh"}


def test_the_field_cases_of_messages():
    cases = json.loads(sample("field-cases.json").read_text())
    for case in (case for case in cases if "message" in case):
        rule = config.convert(tomllib.loads(case["config"]), MappingRule)
        readings, _ = map_message(rule, case["message"].encode(), Moment(NOW, 0))
        found = [
            (item.record.series, interpret(item.record.body))
            for item in to_items(readings, rule)
            if item.record.kind == Kind.READING
        ]
        for words, time, value in case["expect"]:
            assert any(
                all(word in series for word in words.split())
                and (iso(facts.time), facts.value) == (time or iso(NOW), value)
                for series, facts in found
            ), case["name"]
        assert len([1 for _, facts in found if facts.value is not None]) == len(case["expect"])


@pytest.mark.parametrize(
    ("message", "keys", "expected"),
    [
        (
            {"at": NOW, "mm": 1, "log": [{"ts": NOW - 60, "mm": 2}, {"ts": NOW - 120, "mm": 3}]},
            {"time": ["ts", "at"]},
            [("mm", 1, 0), ("mm", 2, 60), ("mm", 3, 120)],
        ),
        (
            {"ts": NOW, "north": {"ts": NOW - 5, "air": {"c": 1}}, "south": {"c": 2}},
            {"time": "ts"},
            [("north.air.c", 1, 5), ("south.c", 2, 0)],
        ),
        (  # the items are of different sensors, so they keep their places
            {"probes": [{"id": 7, "ts": NOW - 1, "c": 1}, {"id": 8, "ts": NOW - 2, "c": 2}]},
            {"time": "ts", "fields": ["*.c"]},
            [("probes.0.c", 1, 1), ("probes.1.c", 2, 2)],
        ),
        ({"t": NOW - 9, "air": {"t": 21.5}}, {"time": "t"}, [("air.t", 21.5, 9)]),
        ({"t": NOW - 9, "boot": {"t": NOW - 99}}, {"time": ".t"}, [("boot.t", NOW - 99, 9)]),
        (
            {"ts": NOW, "frame": {"ts": NOW - 7, "list": [{"n": "a", "value": 1}]}},
            {"time": "ts", "each": "frame.list", "key": "n"},
            [("a", 1, 7)],
        ),
        ("day=2026-05-28&clock=20:26:00Z&v=1", {"time": ["day", "clock"]}, [("v", 1, 40)]),
        ([{"bt": -60, "t": -5, "n": "a", "v": 1}], {"format": "senml"}, [("a", 1, 65)]),
        ([{"bt": 100, "t": -130, "n": "a", "v": 1}], {"format": "senml"}, [("a", 1, 30)]),
        ([{"bver": 26, "n": "a", "u": "kWh", "v": 1}], {"format": "senml"}, [("a", 1, 0)]),
    ],
)
def test_a_value_takes_the_nearest_time_above_it(message, keys, expected):
    assert dated(message, **keys) == expected


@pytest.mark.parametrize(
    ("message", "keys", "series", "id", "time"),
    [
        (
            '{"t": "2026-03-01 13:00:00", "a": {"b": "21,5", "c": 1.50}}',
            {"time": "t", "zone": "+01:00"},
            "a.c",
            "a4296be127080270",
            "2026-03-01T12:00:00Z",
        ),
        (
            '{"t": 1772366400123, "l": [{"n": "x", "value": 1}, {"n": "x", "value": 2}]}',
            {"time": "t", "each": "l", "key": "n"},
            "x",
            "b15ef4a151c6cb6e-1",
            "2026-03-01T12:00:00.123000Z",
        ),
        (
            '[{"t": 1772366400, "d": "é", "v": 1}]',
            {"time": "t", "device": "{d}"},
            "é/v",
            "d8b53ae66ccd6164",
            "2026-03-01T12:00:00Z",
        ),
        (
            '{"at": "2026-03-01T12:00:00.3Z", "up": '
            '{"at": "2026-03-01T12:00:00.1Z", "uplink_token": "Ch8", "v": 1}}',
            {"time": "at", "fields": ["up.v"]},
            "up.v",
            "118fba9599f91b0e",
            "2026-03-01T12:00:00.3Z",
        ),
        (
            '[{"bn": "w:", "bt": 1772366400, "n": "a", "u": "m", "t": 0.5, "v": 2.50}]',
            {"format": "senml"},
            "w:a",
            "154cc6c047c488c0",
            "2026-03-01T12:00:00.500000Z",
        ),
        (
            "air,z=1,a=2 no2=31.5,n=4i 1772366400000000000",
            {"format": "influx"},
            "air,a=2,z=1.n",
            "20958cdc0d4d5a30",
            "2026-03-01T12:00:00Z",
        ),
    ],
)
def test_a_timed_message_keeps_the_identity_that_earlier_nodes_gave_it(
    message, keys, series, id, time
):
    reading = mapped(message, **keys).readings[-1]
    assert (reading.series, reading.id, reading.time) == (series, id, time)


def test_a_history_that_is_sent_again_further_on_keeps_its_ids():
    log = [{"ts": NOW - n, "v": 1} for n in range(3)]
    one, other = (mapped({"ts": NOW + n, "log": log[n : n + 2]}, time="ts") for n in (0, 1))
    assert one.readings[1] == other.readings[0]


@pytest.mark.parametrize(
    "written",
    [
        "2026/05/28 22:26:00",
        "28.05.2026 22:26",
        "5/28/26 10:26 PM",
        "Thu, 28 May 2026 20:26:00 GMT",
        "Thu May 28 22:26:00 2026",
        "20260528T202600Z",
        20260528222600,
        "2026-05-28 20:26:00 UTC",
    ],
)
def test_a_message_writes_its_time_as_a_logger_may(written):
    assert dated({"t": written, "v": 1}, time="t", zone="Europe/Paris") == [("v", 1, 40)]


@pytest.mark.parametrize(
    "written", ["soon", "05/06/2026 10:00", "26/05/28 10:00", "10:00:00", {"s": 1}, True]
)
def test_a_time_that_cannot_be_read_is_counted_and_costs_only_its_own_values(written):
    message = [{"t": written, "a": 1, "b": 2}, {"t": NOW, "a": 3}]
    (reading,), (case,) = mapped(message, time="t", fields=["a", "b"])
    assert (reading.result, case.count) == (3, 2)
    assert ("`time`" if isinstance(written, dict) else "time_format") in str(case)


@pytest.mark.parametrize(
    ("message", "keys", "quality"),
    [
        ({"t": "1970-01-01T00:03:00", "v": 1}, {"time": "t"}, dating.CLOCK_UNSET),
        ({"t": 52_000, "v": 1}, {"time": "t"}, dating.CLOCK_UNSET),
        ([{"bt": 9_000_000, "n": "v", "v": 1}], {"format": "senml"}, dating.CLOCK_UNSET),
        ({"v": 1}, {"time": "tiem"}, dating.NO_TIME),
        ({"v": 1}, {"waited": True}, dating.WAITED),
        ({"v": 1, "t": NOW}, {"time": "t", "waited": True}, None),
        ("v=1&dateutc=now", {"time": "dateutc"}, None),
        ({"v": 1}, {}, None),
    ],
)
def test_the_node_dates_a_value_in_place_of_its_device_only_with_a_mark(message, keys, quality):
    (reading,), _ = mapped(message, **keys)
    body = json.loads(to_items([reading], MappingRule())[-1].record.body)
    assert (body["phenomenonTime"], body.get("resultQuality")) == (iso(NOW), quality)


def test_a_history_under_an_unset_clock_is_counted():
    readings, cases = mapped([{"t": 60, "v": 1}, {"t": 120, "v": 2}], time="t")
    assert not readings and len(cases) == 2


def autumn(clocks, now, **keys):
    """Minutes after the first 02:30, and whether the time is marked."""
    message = [{"t": f"2026-10-25T{clock}", "v": 1} for clock in clocks]
    readings, _ = mapped(message, now, time="t", zone="Europe/Berlin", **keys)
    assert len({one.id for one in readings}) == len(clocks)
    return [((seconds(one) - AUTUMN) / 60, bool(one.quality)) for one in readings]


def test_the_repeated_hour_is_right_or_marked():
    assert autumn(["02:30"], AUTUMN + 2) == [(0, False)]
    assert autumn(["02:30"], AUTUMN + 3602) == [(60, False)]
    assert autumn(["02:30"], AUTUMN + 2400) == [(0, False)]  # nearer to a time yet to come
    assert autumn(["02:30"], AUTUMN + 9000) == [(60, True)]
    assert autumn(["02:30"], AUTUMN + 3602, waited=True) == [(60, True)]
    assert autumn(["02:30"], 60) == [(60, True)]  # the node's own clock is not set


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "history",
    [
        {-60: "01:30", 0: "02:30", 60: "02:30", 120: "03:30"},
        {-20: "02:10", 0: "02:30", 20: "02:50", 40: "02:10", 60: "02:30"},
        {-40: "01:50", -20: "02:10", 0: "02:30"},
        {80: "02:50", 100: "03:10"},
    ],
)
def test_a_historys_order_settles_the_repeated_hour(history, order):
    found = autumn(list(history.values())[::order], AUTUMN + 86_400)
    assert found[::order] == [(minutes, False) for minutes in history]


def test_the_same_live_message_in_both_passes_is_two_readings():
    message = {"t": "2026-10-25T02:30:00", "v": 1}
    both = (mapped(message, AUTUMN + n, time="t", zone="Europe/Berlin") for n in (0, 3600))
    assert len({readings[0].id for readings, _ in both}) == 2


@pytest.mark.parametrize(
    ("message", "keys", "expected"),
    [
        ("?a=1&site=Mill+Lane&b=%2D2.5&c=", {}, {"a": 1, "site": "Mill Lane", "b": -2.5}),
        ("a=1&a=2", {}, {"a.0": 1, "a.1": 2}),
        ("a=1,b=2,5;c = 3 d=nan\r\ne=--", {}, {"a": 1, "b": 2.5, "c": 3}),
        ('note="b=2, c" a=1', {}, {"note": "b=2, c", "a": 1}),
        ("id=007&v=1", {"device": "{id}", "fields": ["v"]}, {"007/v": 1}),
        ("aGVsbG8=", {}, {"topic": "aGVsbG8="}),
        (
            {"a": "200 OK", "b": "555 123", "c": "3F2A", "d": "1.2.3", "e": "1,2,3", "f": "(5)"},
            {},
            {"a": "200 OK", "b": "555 123", "c": "3F2A", "d": "1.2.3", "e": "1,2,3", "f": "(5)"},
        ),
        (
            "$WIMWV,214,R,0.8,K,A*28",
            {"pattern": r"MWV,(?P<angle>[\d.]+),R,(?P<speed>[\d.]+)"},
            {"angle": 214, "speed": 0.8},
        ),
        ("ready", {"pattern": r"T(?P<t>\d+)", "optional": True}, {}),
    ],
)
def test_text_gives_its_values(message, keys, expected):
    assert {series: value for series, (value, _) in values(message, **keys).items()} == expected


@pytest.mark.parametrize(
    ("written", "value", "unit"),
    [
        ("-3.5°C", -3.5, "°C"),
        ("21,5 °C", 21.5, "°C"),
        ("1013.2hPa", 1013.2, "hPa"),
        ("12 µg/m³", 12, "µg/m³"),
        ("4.1m/s", 4.1, "m/s"),
        ("48 %RH", 48, "%RH"),
        ("1,204.5 kWh", 1204.5, "kWh"),
    ],
)
def test_a_number_may_bring_its_unit(written, value, unit):
    assert values({"topic": written}) == values(f"topic={written}") == values(written)
    assert values(written) == {"topic": (value, unit)}


@pytest.mark.parametrize("message", [{"a": "1,234", "b": 1}, "a=1,234 b=1"])
def test_a_number_with_two_readings_is_counted_and_names_the_key(message):
    (reading,), (case,) = mapped(message)
    assert reading.series == "b" and "Set decimal" in str(case)


def test_each_match_of_a_pattern_is_an_item():
    keys = {"pattern": r"^(?P<n>\w+): *(?P<value>\S+) (?P<u>.+)$", "key": "n", "unit": "u"}
    found = values("Flow: 003.50 l/min\r\nready\r\nHead: 2 m WS\r\n", **keys)
    assert found == {"Flow": (3.5, "l/min"), "Head": (2, "m WS")}
    assert "does not match" in str(mapped("ready", **keys).unusable[0])


def test_a_slow_pattern_is_given_up(monkeypatch):
    monkeypatch.setattr(pattern, "MAX_SECONDS", 0.05)
    readings, (case,) = mapped("a" * 200 + "!", pattern=r"^(?P<v>(a|aa|a?a)+)\1$")
    assert not readings and "takes over" in str(case)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pattern": "(?P<a>"}, "not a regular expression"),
        ({"pattern": r"(\d+)"}, "needs a named group"),
        ({"pattern": r"(?P<a>((1{900}){900}){900})"}, "repeats"),
        ({"pattern": r"(?P<a>\d+)", "time": "t"}, "no group"),
        ({"device": "{PASSKEY}"}, "is a password"),
    ],
)
def test_a_wrong_rule_is_refused(keys, cause):
    with pytest.raises(PqcityError, match=cause):
        config.convert(keys, MappingRule)


@pytest.mark.parametrize(
    ("message", "keys"),
    [
        ("ID=a&PASSWORD=SECRET&t=1780000000&v=1", {"time": "t"}),
        ("key=SECRET&t=1780000000&v=1", {"time": "t"}),
        ("t=1780000000, pass=SECRET, v=1", {"time": "t", "fields": ["v"]}),
        ('{"t":1780000000,"v":1,"net":{"wifiPassword":"SECRET"}}', {"time": "t"}),
        ('{"t":1780000000,"v":1,"url":"rtsp://cam:SECRET@host/a?api_key=SECRET"}', {"time": "t"}),
        ('[{"what":"token","is":"SECRET"},{"what":"v","is":1}]', {"key": "what", "value": "is"}),
        ('[{"bt":1780000000,"n":"psk","vs":"SECRET"},{"n":"v","v":1}]', {"format": "senml"}),
        ('air,token=SECRET v=1,pwd="SECRET" 1780000000', {"format": "influx"}),
        ("SECRET 1780000000 1", {"pattern": r"(?P<pwd>\w+) (?P<t>\d+) (?P<v>\d)", "time": "t"}),
    ],
)
def test_a_password_leaves_no_trace(message, keys):
    def traces(secret, cut=None):
        readings, cases = mapped(message.replace("SECRET", secret)[:cut], **keys)
        kept = [one if isinstance(one.time, str) else one._replace(id="") for one in readings]
        return kept, [(str(case).partition("(byte")[0], case.excerpt) for case in cases]

    assert traces("hunter22") == traces("tr0ub4d8")
    assert any(as_number(one.result) == 1 for one in traces("hunter22")[0])
    for cut in range(1, len(message)):
        if "pattern" not in keys or cut > 8:
            assert "hunt" not in repr(traces("hunter22", cut)), cut


def test_a_measure_with_a_name_like_a_passwords_stays():
    message = {"pass": 3, "bypass": "on", "tokens": 2, "pw": 1.5, "key": "a", "value": 1}
    assert values(message).keys() == message.keys()
    assert values("pw=230", fields=["pw"]) == {"pw": (230, None)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("['get', '--api-key', 'a b', '-v']", "['get', '--api-key', ***, '-v']"),
        ("tool --password abc --port 1", "tool --password *** --port 1"),
        ("Authorization: Basic YTpi\nHost: h", "Authorization: ***\nHost: h"),
        ("no answer from mqtt://me:p@ss@host:1/x", "no answer from mqtt://me:***@host:1/x"),
        ('Set key = "quantity"; the password is wrong', None),
    ],
)
def test_redaction(text, expected):
    assert redact(text) == (expected or text)
    assert redact(text + " x9", ["x9"]).endswith(" ***")


COLUMNS = {
    1: Column("Site", "Site", None),
    2: Column("What", "What", None),
    3: Column("Conc. (ppb)", "Conc.", "ppb"),
    4: Column("Unit", "Unit", None),
}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"device": "{site}", "fields": ["Conc."]}, ("007/Conc. (ppb)", "Conc.", "ppb")),
        ({"key": "What", "value": "Conc."}, ("o3", "o3", "ppb")),
        (
            {"device": "{Site}", "key": "What", "value": "Conc.", "unit": "Unit"},
            ("007/o3", "o3", "x"),
        ),
    ],
)
def test_a_row_is_mapped_by_its_titles(keys, expected):
    rows = RowMapping(config.convert(keys, FieldRule), COLUMNS)
    (one,) = rows.readings(["", "007", "o3", "4,5", "x"], iso(NOW), "id")
    assert (one.series, one.property, one.unit) == expected
    assert (as_number(one.result), one.time, one.id) == (4.5, iso(NOW), "id")
    with pytest.raises(Unusable, match="'Station', which is no column"):
        RowMapping(FieldRule(device="{Station}"), COLUMNS)
