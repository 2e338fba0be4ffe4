"""The native wheel's forms of the server's hot steps give what the Python ones give."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pqcity_bench import workload
from pqcity_core import shapes
from pqcity_core.protocol.batch import Batch, reference_merkle_root
from pqcity_core.protocol.records import Record

native = pytest.importorskip("pqcity_native")

counts = st.integers(0, 2**53) | st.sampled_from([127, 128, 255, 256, 65535, 65536, 2**32])
bodies = st.binary(max_size=40) | st.sampled_from([255, 256, 65536]).map(bytes)
labels = st.text(max_size=40) | st.just("é" * 200)
records = st.builds(Record, st.integers(0, 255), labels, bodies)
seeds = st.binary(min_size=16, max_size=16)


@given(st.builds(Batch, labels, counts, counts, seeds, st.lists(records, min_size=1, max_size=40)))
def test_the_merkle_root(batch):
    assert native.merkle_root(batch) == reference_merkle_root(batch)


def either(*choices):
    return st.sampled_from(choices)


def joined(*parts):
    return st.tuples(*parts).map("".join)


NAMES = "@iot.id", "id", "phenomenonTime", "result", "resultTime", "parameters"
numbers = joined(
    either("", "", "-", "+"),
    either("0", "7", "07", "1595550", "9007199254740993", "1" * 19),
    either("", "", ".", ".0", ".125", ".1234567890123456789", "e3", "e999"),
)
times = joined(
    either("2026-03-01", "2026-02-29", "1969-12-31", "1970-01-01", "2262-01-01", "0000-01-01"),
    either("T", "T", "t", " ", "x"),
    either("08:00:00", "23:59:60", "24:00:00", "08:00"),
    either("", ".1", ".841", ".123456", ".1234567", ".123456000", ".1234560001", "."),
    either("Z", "Z", "z", "+01:00", "-00:00", "-23:59", "+24:00", "", "Z/2026-03-02T00:00:00Z"),
)
strings = (numbers | times | either("", "off", "NaN", '"result":', "a,b", "é", "7")).map(json.dumps)
scalars = numbers | strings | either("null", "true", "false", "NaN", "[1,2]", '{"result":7}')
members = st.builds('"{}"{}{}'.format, either(*NAMES), either(":", ":", ":", ": "), scalars)
usual = st.tuples(
    (numbers | strings).map('"@iot.id":{}'.format),
    times.map('"phenomenonTime":"{}"'.format),
    scalars.map('"result":{}'.format),
)
objects = st.builds(lambda a, b: [*a, *b], usual, st.lists(members, max_size=2))
texts = objects.flatmap(st.permutations).map(lambda each: "{" + ",".join(each) + "}")


@settings(max_examples=300)
@given(st.lists(texts.map(str.encode), min_size=20, max_size=20))
def test_splitting(bodies):
    for body, split in zip(bodies, native.split_usual(bodies), strict=True):
        assert split is None or repr(split) == repr(shapes.split(body))


def test_the_usual_observation_is_not_left_to_python():
    bodies = list(workload.observations(100))
    assert native.split_usual(bodies) == list(map(shapes.split, bodies))
