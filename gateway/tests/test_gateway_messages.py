"""Mapping MQTT messages to series, with the manual's own examples."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind
from pqcity_gateway import config
from pqcity_gateway.config import Subscription
from pqcity_gateway.messages import readings
from pqcity_node.sources.sensorthings.jsontext import Malformed

MANUAL = (Path(__file__).parents[2] / "docs" / "gateway.md").read_text()
ZIGBEE, CHIRPSTACK = (
    Subscription(**tomllib.loads(example)["subscribe"][0])
    for example in re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
)
NOW, THEN = "2026-06-01T00:00:00Z", "2026-01-01T00:00:00Z"


def mapped(rule, topic, payload, retained=False, kind=Kind.READING):
    payload = json.dumps(payload).encode() if isinstance(payload, dict) else payload
    records = [item.record for item in readings(rule, topic, payload, retained, lambda: NOW)]
    return {r.series: json.loads(r.body, parse_float=str) for r in records if r.kind == kind}


def test_zigbee2mqtt():
    payload = b'{"temperature": 21.50, "linkquality": 80, "last_seen": "%b"}' % THEN.encode()
    assert mapped(ZIGBEE, "zigbee2mqtt/hall", payload) == {
        "hall/temperature": {"phenomenonTime": THEN, "result": "21.50"}
    }
    series = mapped(ZIGBEE, "zigbee2mqtt/hall", payload, kind=Kind.SERIES)
    assert series["hall/temperature"]["unit"] == "°C"
    assert mapped(ZIGBEE, "zigbee2mqtt/button", {"action": "single"}) == {}


def test_chirpstack():
    event = {
        "deduplicationId": "3ac7e3c4",
        "time": THEN,
        "deviceInfo": {"devEui": "0101"},
        "object": {"level": 41, "open": True, "history": [1]},
    }
    head = {"@iot.id": "3ac7e3c4", "phenomenonTime": THEN}
    assert mapped(CHIRPSTACK, "application/1/device/0101/event/up", event) == {
        "0101/object.level": head | {"result": 41},
        "0101/object.open": head | {"result": True},
    }


@pytest.mark.parametrize(
    ("payload", "fields", "results"),
    [
        (b"21\r\n", [], {"a/b": 21}),
        (b"ON", [], {"a/b": "ON"}),
        ({"pm2.5": 3, "t": THEN, "inner": {"x": 1}}, [], {"a/b/pm2.5": 3}),
        ({"pm2.5": 3, "x": {"y": None}}, ["pm2.5", "x.y", "z"], {"a/b/pm2.5": 3, "a/b/x.y": None}),
    ],
)
def test_fields(payload, fields, results):
    found = mapped(Subscription("#", fields=fields, time="t"), "a/b", payload)
    assert {series: body["result"] for series, body in found.items()} == results


@pytest.mark.parametrize(
    ("written", "time"),
    [(1767225600, THEN), ("1767225600000", THEN), (86400, NOW), ("soon", NOW), (None, NOW)],
)
def test_times(written, time):
    rule, payload = Subscription("a", time="t"), {"v": 1, "t": written}
    body = mapped(rule, "a", payload)["a/v"]
    assert (body["phenomenonTime"], "@iot.id" in body) == (time, time == NOW)
    assert bool(mapped(rule, "a", payload, retained=True)) == (time == THEN)


@pytest.mark.parametrize(
    "payload",
    [b'{"v": 1', b"\xff", b"[" * 9000, b" " * 300_000, {"v": 1}, {"d": "x" * 501}, {"d": "\0"}],
    ids=lambda value: str(value)[:12],
)
def test_unusable_messages(payload):
    with pytest.raises(Malformed):
        mapped(Subscription("a", device="{d}"), "a", payload)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[subscribe]]\ntopic = "a/#/b"', "# comes last"),
        ('[[subscribe]]\ntopic = "a/+"\ndevice = "{3}"', "use 1 to 2"),
        ('[[subscribe]]\ntopic = "a"\nfield = ["x"]', "Did you mean 'fields'"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / config.FILE).write_text(text)
    with pytest.raises(PqcityError, match=cause):
        config.load(tmp_path)
