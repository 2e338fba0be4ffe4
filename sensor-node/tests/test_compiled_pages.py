"""The compiled core finds in a page what the reference finds."""

from contextlib import closing
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from pqcity_bench import workload
from pqcity_core import native
from pqcity_core.protocol.records import Record
from pqcity_node.inputs.sensorthings import entities
from pqcity_node.outbox import seen
from pqcity_node.readings.items import Item
from pqcity_node.readings.jsontext import Malformed
from support.compiled import needs_core
from support.strategies import either, joined, tricky_observations

pytestmark = needs_core

nearly_usual = joined(
    either('{"@iot.id":7', '{ "@iot.id" : "a b"', '{"@iot.id":0', '{"@iot.id":7,"id":null'),
    either(
        ',"phenomenonTime":"2026-03-01T08:00:00Z"', ',"phenomenonTime":"2026-03-01T08:00:00.5Z/x"'
    ),
    either(',"result":1', ',"result":null', ',\n"result":{"a":["é"]}', ',"result":1e999', ""),
    either(
        "",
        ',"Datastream":{"@iot.id":3,"name":"Air temperature"}',
        ',"Datastream":null,"Datastream@iot.navigationLink":"http://x/Datastreams(5)"',
        ',"Datastream@iot.navigationLink":"Observations(7)/Datastream"',
        ',"Datastream@iot.navigationLink":null',
        ',"MultiDatastream":{"@iot.id":3}',
    ),
    either("}"),
).map(str.encode)


def read(page):
    with closing(entities.Reader(strict=True)) as reader:
        try:
            return list(reader.read([Raw(page)], "given")), reader.described
        except Malformed as error:
            return str(error)


@settings(max_examples=400)
@given(st.lists(nearly_usual | tricky_observations, min_size=1, max_size=2))
def test_a_page_gives_the_same_items(observations):
    page = b'{"value":[' + b",".join(observations) + b"]}"
    with mock.patch.object(entities, "_usual_observations", None):
        reference = read(page)
    assert read(page) == reference


def test_the_usual_page_is_not_left_to_python():
    bodies = list(workload.observations(100))
    found = native.find("usual_observations")(b"[" + b", ".join(bodies) + b"]")
    assert [each[0] for each in found] == bodies


@given(st.lists(st.binary(max_size=300), max_size=20))
def test_the_digests_of_what_was_seen_are_the_same(bodies):
    items = [Item(Record(1, "", body)) for body in bodies]
    assert seen._digests(items) == list(map(seen._digest, items))
