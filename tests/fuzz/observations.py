"""Observations: `interpret`, and the splitter, held against the standard library's parser."""

import json
import math
from contextlib import closing, suppress
from unittest import mock

from msgspec.structs import astuple

from pqcity_core.observation import interpret
from pqcity_core.protocol.limits import MAX_LABEL
from pqcity_core.protocol.records import Kind
from pqcity_node.inputs.sensorthings import components, jsonlines
from pqcity_node.inputs.sensorthings.entities import Reader
from pqcity_node.readings import jsontext
from pqcity_node.readings.items import series_items
from pqcity_node.readings.jsontext import Malformed, Span, documents, elements

ONE = {"@iot.id": 1, "phenomenonTime": "2024-01-01T00:00:00Z/2024-01-02T00:00:00Z", "result": 1.5}
DATASTREAM = {"@iot.id": "a", "name": "Air", "unitOfMeasurement": {"symbol": "°C"}}
PLACE = {"Locations": [{"location": {"type": "Point", "coordinates": [8.1, 49.2]}}]}
ARRAY = {"components": ["id", "phenomenonTime", "result"], "dataArray": [[1, "2024-01-01", "2"]]}
SHAPES = [
    ONE,
    [ONE, ONE | {"result": {"a": ['\\"]', None]}}, {"id": "x", "result": True}],
    {"value": [ONE | {"Datastream": DATASTREAM | {"Thing": PLACE}}], "@iot.nextLink": "x"},
    {"value": [PLACE | {"Datastreams": [DATASTREAM | {"Observations": [ONE]}]}]},
    {"value": [ARRAY | {"Datastream@iot.navigationLink": "Datastreams(7)"}]},
    {"value": [ONE | {"result": [1, 2], "MultiDatastream": {"@iot.id": 3}}]},
]


class Target:
    def __init__(self, folder):
        self.seeds = [json.dumps(shape).encode() for shape in SHAPES]
        self.seeds += [self.seeds[0] + b"\n" + self.seeds[0], b"[" * 70 + b"]" * 70]

    def __call__(self, data):
        check_facts(data)
        for window in (jsontext.WINDOW, 64):  # the small one takes the paths of a huge file
            with mock.patch.object(jsontext, "WINDOW", window):
                check_split(data)
                for strict in (True, False):
                    check_items(data, strict)
        check_lines(data)

    def close(self):
        pass


def check_facts(data):
    key, time, value, _ = interpret(data)
    assert 0 < len(key) <= MAX_LABEL and b"\0" not in key.encode()
    assert all(number is None or math.isfinite(number) for number in (time, value))


def check_split(data):
    try:
        expected = parse(data)
    except (ValueError, RecursionError):
        return
    (document,) = documents(Span.of(data))
    if data.lstrip().startswith(b"["):
        assert [parse(bytes(value)) for value in elements(document)] == expected
    assert parse(bytes(document)) == expected


def parse(text):
    return json.loads(text.decode(), parse_float=str, parse_int=str, parse_constant=str)


def check_items(data, strict):
    with closing(Reader(strict)) as reader, suppress(Malformed):
        for record, key, *_ in map(astuple, reader.read(documents(Span.of(data)))):
            record.series.encode()
            # What is not UTF-8 the server stores raw, under no identity.
            text = record.body.decode(errors="ignore").encode() == record.body
            if record.kind == Kind.READING and key and text:
                assert key == interpret(record.body).key, "node and server disagree on identity"
        list(series_items(reader.described))


def check_lines(data):
    """No line, however broken, costs the lines around it."""
    whole = json.dumps(ONE, separators=(",", ":")).encode()
    with closing(Reader(strict=True)) as reader:
        items = jsonlines.Lines(reader).read(Span.of(b"\n".join([whole, data, whole, whole])))
        bodies = [item.record.body for item in components.split(items, keep_whole=True)]
    assert bodies[0] == bodies[-1] == bodies[-2] == whole
