"""The compiled core's forms of the server's hot steps give what the Python ones give."""

from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pqcity_bench import workload
from pqcity_core import native, shapes
from pqcity_core.protocol.batch import Batch, reference_merkle_root
from pqcity_core.protocol.records import Record
from support.compiled import needs_core
from support.strategies import either, tricky_observations

pytestmark = needs_core

counts = st.integers(0, 2**53) | st.sampled_from([127, 128, 255, 256, 65535, 65536, 2**32])
bodies = st.binary(max_size=40) | st.sampled_from([255, 256, 65536]).map(bytes)
labels = st.text(max_size=40) | st.just("é" * 200)
records = st.builds(Record, st.integers(0, 255), labels, bodies)
seeds = st.binary(min_size=16, max_size=16)


@given(st.builds(Batch, labels, counts, counts, seeds, st.lists(records, min_size=1, max_size=40)))
def test_the_merkle_root(batch):
    assert native.find("merkle_root")(batch) == reference_merkle_root(batch)


@pytest.mark.system
@settings(max_examples=300)
@given(st.lists(tricky_observations, min_size=20, max_size=20))
def test_splitting(bodies):
    for body, split in zip(bodies, native.find("split_usual")(bodies), strict=True):
        assert split is None or repr(split) == repr(shapes.split(body))


def test_the_usual_observation_is_not_left_to_python():
    bodies = list(workload.observations(100))
    assert native.find("split_usual")(bodies) == list(map(shapes.split, bodies))


@settings(max_examples=300)
@given(
    st.datetimes(*map(datetime.fromisoformat, ("1969-01-01", "2300-01-01"))),
    either("seconds", "milliseconds", "microseconds"),
    either("Z", "Z", "+00:00", "-09:30", "Z/2026-03-02T00:00:00Z"),
    either('"@iot.id":20,', '"id":"a 1",', '"@iot.id":null,"id":2,', ""),
    either("1.5", '"-3"', '"Störung"', "null", "true"),
    either("", ',"parameters":{"count":4}', ',"resultTime":null,"a":[{"b":"é"}]'),
)
def test_what_sensors_write_is_not_left_to_python(moment, digits, zone, id, result, more):
    written = moment.isoformat(timespec=digits) + zone
    body = f'{{{id}"phenomenonTime":"{written}","result":{result}{more}}}'.encode()
    (split,) = native.find("split_usual")([body])
    assert split == shapes.split(body) or (split is None and not 1971 <= moment.year < 2255)


@pytest.mark.parametrize("name", ["phenomenonTime", "result", "resultTime"])
def test_a_nested_member_of_the_same_name_is_left_to_python(name):
    body = f'{{"a":{{"{name}":"1"}},"phenomenonTime":"2026-03-01T08:00:00Z","result":2}}'
    assert native.find("split_usual")([body.encode()]) == [None]
