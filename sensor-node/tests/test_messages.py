"""The mapping from a message to readings."""

import json
import time
import tomllib

import pytest

from pqcity_core.disk import config
from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind
from pqcity_node.readings import clock
from pqcity_node.readings.items import Stamped
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import to_items
from pqcity_node.readings.rule import MappingRule
from support.city import sample

NOON, THEN = 1_772_366_400, "2026-03-01T12:00:00Z"


def stored(*messages, **keys):
    """(series, value, time) as the server would hold them. The node's own time is None."""
    rule, rows = config.convert(keys, MappingRule), {}
    for message in messages:
        text = message if isinstance(message, str) else json.dumps(message)
        readings, _ = map_message(rule, text.encode(errors="surrogateescape"), clock.now(), "topic")
        for item in to_items(readings, rule):
            if item.record.kind == Kind.READING:
                facts, series = interpret(item.record.body), item.record.series
                when = None if isinstance(item, Stamped) else clock.iso(facts.time)
                rows[series, facts.key] = series, facts.value, when
    return list(rows.values())


def values(message, **keys):
    return {series: value for series, value, _ in stored(message, **keys)}


def test_the_sample_cases():
    for case in json.loads(sample("device-messages.json").read_text()):
        rows = stored(*case["messages"], **tomllib.loads(case["subscribe"]))
        assert sorted(list(row[1:]) for row in rows) == sorted(case["expect"]), case["name"]


NESTED = {"pm2.5": 3, "pm2": 9, "a": {"b": [1, {"c": 2}], "on": True}}
LIST = [{"n": "x", "v": 1}, {"n": "y", "v": {"z": 2}}, {"n": "no value"}]


@pytest.mark.parametrize(
    ("message", "keys", "expected"),
    [
        (NESTED, {}, {"pm2.5": 3, "pm2": 9, "a.b.0": 1, "a.b.1.c": 2, "a.on": 1}),
        (NESTED, {"fields": ["a.b", "pm2", "absent"]}, {"pm2": 9, "a.b.0": 1, "a.b.1.c": 2}),
        (
            NESTED,
            {"fields": ["a.b[0]", "*.c"], "device": "{pm2.5}"},
            {"3/a.b.0": 1, "3/a.b.1.c": 2},
        ),
        ({"wave": [1] * 101, "x": 1}, {}, {"wave": None, "x": 1}),
        ({"l": LIST}, {"each": "l", "key": "n", "value": "v"}, {"x": 1, "y.z": 2}),
        (LIST, {"key": "n", "value": "v", "fields": ["x"]}, {"x": 1}),
        ({"l": LIST[:2]}, {"each": "l", "device": "{n}", "fields": ["v"]}, {"x/v": 1, "y/v.z": 2}),
        ("\ufeff21.50\r\n\0", {}, {"topic": 21.5}),
        ("-21,5", {}, {"topic": -21.5}),
        ('{"a":nan,"b":-nan,"c":[inf,1],"d":"nan: 1,5}","e":ovf}\0', {}, {"c.1": 1, "d": None}),
        (
            '{"a":21,5,"b":[1,2],"c":"0,25","d": -1,125}',
            {},
            {"a": 21.5, "b.0": 1, "b.1": 2, "c": 0.25, "d": -1.125},
        ),
        ({"a": "1,234"}, {"decimal": "."}, {"a": 1234}),
        ({"a": "1,234"}, {"decimal": ","}, {"a": 1.234}),
        ('{"unit":"\udcb0C","t":4}', {}, {"unit": None, "t": 4}),
        (
            'a\\ b,z=1,y=c\\,d n=-4i,s="x, y=\\"1\\"",ok=T,f=.5,g=nan,h=2,5\n# note\ntorn\nb v=1e3',
            {"format": "influx"},
            {"b.v": 1000}
            | {
                f"a b,y=c,d,z=1.{k}": v
                for k, v in {"n": -4, "s": None, "ok": 1, "f": 0.5, "h": 2.5}.items()
            },
        ),
        (
            [
                {"bn": "a:", "bv": 0.1, "n": "x", "v": 0.2, "s": 7},
                {"bn": "b:", "n": "y", "vb": True},
            ],
            {"format": "senml"},
            {"a:x": 0.3, "a:x.sum": 7, "b:y": 1},
        ),
    ],
)
def test_values(message, keys, expected):
    assert values(message, **keys) == expected


@pytest.mark.parametrize(
    ("written", "keys", "expected"),
    [
        *((NOON * 1000**power, {}, THEN) for power in range(4)),
        (f"{NOON}.25", {}, "2026-03-01T12:00:00.250000Z"),
        ("2026-03-01 13:00:00", {"zone": "Europe/Berlin"}, THEN),
        ("2026-03-01T07:00:00", {"zone": "-05:00"}, THEN),
        (THEN, {"zone": "Asia/Tokyo"}, THEN),
        ("01.03.2026 13:00", {"zone": "+01:00", "time_format": "%d.%m.%Y %H:%M"}, THEN),
        *((unset, {}, None) for unset in (0, 86_400, 2**32 - 1, "2000-01-01T00:00:07", None)),
    ],
)
def test_times(written, keys, expected):
    assert stored({"v": 1, "t": written}, time="t", **keys) == [("v", 1, expected)]


@pytest.mark.parametrize("now", [1_761_438_600, 1_761_442_200])
def test_the_hour_that_autumn_repeats_is_the_one_nearer_to_now(monkeypatch, now):
    monkeypatch.setattr(clock, "now", lambda: clock.Moment(now + 5, 0))
    message = {"v": 1, "t": "2025-10-26T02:30:00"}
    assert stored(message, time="t", zone="Europe/Berlin") == [("v", 1, clock.iso(now))]


def test_what_makes_two_readings():
    one, other = {"t": NOON, "v": 1, "n": 1}, {"t": NOON, "v": 1, "n": 2}
    assert len(stored(one, other, json.dumps(one, indent=2), time="t", fields=["v"])) == 2
    assert len(stored(one, one, fields=["v"])) == 2
    assert len(stored(one, other, id="t", fields=["v"])) == 1
    history = [{"t": NOON + n, "v": 1} for n in range(3)]  # a device that resends its last two
    assert len(stored(history[:2], history[1:], time="t")) == 3
    assert len(stored(history[:2], history[1:], format="senml")) == 3
    assert len(stored({"l": [{"v": 1}, {"v": 1}]}, each="l")) == 2


def test_senml_has_units_and_times_from_now():
    rule = MappingRule(format="senml")
    (reading,), _ = map_message(rule, b'[{"bu": "Cel", "n": "t", "t": -3600, "v": 1}]', clock.now())
    assert reading.unit == "°C" and reading.time.clock < time.time() - 3599


@pytest.mark.parametrize(
    ("payload", "keys", "reason"),
    [
        (b'{"v": 1', {}, "not JSON"),
        (b"\xff\x01", {}, "UTF-8"),
        (b"nan", {}, "no value"),
        (b"[" * 9000, {}, "nested"),
        (b" " * 300_000, {}, "256,000 bytes"),
        (json.dumps([{"a": 0}] * 10_001).encode(), {}, "10,000 values"),
        (b'{"temperature": 1}', {"fields": ["temprature"]}, "no value for 'temprature'"),
        (b'{"v": 1}', {"each": "list"}, "no list at 'list'"),
        (b'[{"v": 1}]', {"key": "k", "value": "v"}, "no item has 'k' and 'v'"),
        (b'{"v": 1}', {"device": "{d}"}, "nothing for {d}"),
        (b'{"d": "\\u0000"}', {"device": "{d}"}, "needs a name"),
        (b'{"%b": 1}' % (b"x" * 501), {}, "500 characters"),
        (b'[{"n": "a", "v": 1, "x_": 1}]', {"format": "senml"}, "later version"),
        (b'{"n": "a", "v": 1}', {"format": "senml"}, "array of objects"),
        (b"air 21", {"format": "influx"}, "line protocol"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_message_with_no_reading_says_why(payload, keys, reason):
    readings, (case,) = map_message(
        config.convert(keys, MappingRule), payload, clock.now(), "topic"
    )
    assert not readings and reason in str(case) and len(case.excerpt) <= 200
