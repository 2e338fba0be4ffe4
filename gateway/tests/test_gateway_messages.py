"""The manual's examples, against messages in the form that each product documents."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from pqcity_core.disk.config import convert
from pqcity_core.errors import PqcityError
from pqcity_core.observation import parse_time
from pqcity_gateway import config, topics
from pqcity_node.readings import clock
from pqcity_node.readings.mapping import map_message

MANUAL = (Path(__file__).parents[2] / "docs" / "gateway.md").read_text()
EXAMPLES = "".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
EXAMPLES += (Path(__file__).parents[1] / "examples.toml").read_text()
RULES = convert(tomllib.loads(EXAMPLES), config.GatewayConfig)
NOON, THEN = 1_772_366_400, "2026-03-01T12:00:00Z"


@pytest.mark.parametrize(
    ("topic", "message", "expected"),
    [
        (
            "tele/shed/SENSOR",
            {
                "Time": "2026-03-01T13:00:00",
                "AM2301": {"Temperature": 4.5, "DewPoint": 1},
                "ENERGY": {"Power": 7},
                "TempUnit": "C",
            },
            {"shed/AM2301.Temperature": (4.5, "°C"), "shed/ENERGY.Power": (7, "W")},
        ),
        (
            "shellyplusht-01/events/rpc",
            {
                "method": "NotifyFullStatus",
                "params": {"ts": NOON + 0.0, "humidity:0": {"id": 0, "rh": 42.2}},
            },
            {"shellyplusht-01/params.humidity:0.rh": (42.2, "%")},
        ),
        ("shellyplusht-01/events/rpc", {"method": "NotifyEvent", "params": {"events": []}}, {}),
        (
            "zigbee2mqtt/hall",
            {"temperature": 21.5, "linkquality": 80, "last_seen": THEN},
            {"hall/temperature": (21.5, "°C")},
        ),
        (
            "zigbee2mqtt/floor 2/hall",
            {"battery": 90, "last_seen": THEN},
            {"floor 2/hall/battery": (90, "%")},
        ),
        ("zigbee2mqtt/hall/availability", {"state": "online"}, {}),
        (
            "application/1/device/0101/event/up",
            {
                "deduplicationId": "3ac7",
                "time": THEN,
                "deviceInfo": {"devEui": "0101"},
                "object": {"level": 41, "temperatureSensor": {"1": 9.5}},
            },
            {"0101/object.level": (41, "cm"), "0101/object.temperatureSensor.1": (9.5, None)},
        ),
        (
            "rtl_433/pi/events",
            {"time": str(NOON), "model": "Nexus-TH", "id": 71, "channel": 1, "temperature_C": -3.2},
            {"Nexus-TH-71/temperature_C": (-3.2, "°C")},
        ),
        ("rtl_433/pi/events", {"time": str(NOON), "model": "Generic-Remote", "cmd": 1}, {}),
    ],
)
def test_the_manuals_examples(topic, message, expected):
    rule = RULES.subscription_for(topic)
    readings, unusable = map_message(rule, json.dumps(message).encode(), clock.now(), topic)
    found = {
        one.series: (
            one.result if type(one.result) is int else float(bytes(one.result)),
            rule.describe(one).unit,
        )
        for one in readings
    }
    assert (found, unusable) == (expected, [])
    assert all(parse_time(one.time) == (NOON, False) for one in readings)


def test_an_excluded_topic_has_no_rule():
    assert RULES.subscription_for("zigbee2mqtt/bridge/logging") is None


def paths(*levels):
    return st.lists(st.sampled_from(levels), min_size=1, max_size=3).map("/".join)


FILTERS = st.just("#") | st.tuples(paths("a", "$b", "+"), st.sampled_from(["", "/#"])).map("".join)


@given(st.lists(FILTERS, max_size=5), st.lists(paths("a", "$b", "c"), min_size=5, max_size=5))
def test_a_wanted_topic_matches_exactly_one_subscription(filters, names):
    for name in names:
        assert all(topics.matches(one, name) == topic_matches_sub(one, name) for one in filters)
        matches = sum(topic_matches_sub(one, name) for one in topics.disjoint(filters))
        assert any(topic_matches_sub(one, name) for one in filters) <= matches <= 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[subscribe]]\ntopic = "a/#/b"', "# comes last"),
        ('[[subscribe]]\ntopic = "a/+"\ndevice = "{3}"', "use 1 to 2"),
        ('[[subscribe]]\ntopic = "a"\nfield = ["x"]', "Did you mean 'fields'"),
        ('[[post]]\nformat = "senml"\ntime = "t"', "not for senml"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / config.FILE).write_text(text)
    with pytest.raises(PqcityError, match=cause):
        config.load(tmp_path)
