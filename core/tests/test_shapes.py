"""The codings that must give the same bytes back."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqcity_core import shapes
from pqcity_core.protocol.digits import Template
from support.strategies import tricky_observations

PIECES = [
    *('"phenomenonTime":"', '"resultTime":"', '"result":', '"@iot.id":', '"id":', '{"', "}", ","),
    *('"', "7", "17", "2026-03-01T08:00:00Z", "\x01", "\x03", "\\u0002", "é", " ", "\n", "null"),
]
scraps = st.lists(st.sampled_from(PIECES)).map("".join)
values = st.none() | st.booleans() | st.integers() | st.floats() | scraps | st.lists(st.integers())
observations = st.builds(
    lambda members, tight: json.dumps(members, separators=(",", ":") if tight else None),
    st.dictionaries(
        st.sampled_from(["@iot.id", "id", "phenomenonTime", "result", "resultTime", "x"]), values
    ),
    st.booleans(),
)


@given(scraps | observations)
def test_a_shape_and_its_values_give_the_text_back(text):
    key, time, *_, shape, written, result, result_time = shapes.split(text.encode())
    assert shapes.rebuild(shape, key, time, written, result, result_time) == text


@pytest.mark.parametrize("colon", [":", ": ", " : "])
def test_readings_that_differ_in_id_times_and_result_share_a_shape(colon):
    text = '{"@iot.id":%d,"a":"O(%d)","phenomenonTime":"%s","result":%s,"resultTime":"%s"}'
    rows = [
        (70, 70, "2026-03-01T08:00:00Z", "1.5", "2026-03-01T08:00:00Z"),
        (812, 812, "x/y", '"switched off"', ""),
        (93, 93, "2026", "[1, 2]", "2027"),
    ]
    bodies = [(text.replace('":', f'"{colon}') % row).encode() for row in rows]
    assert len({shapes.split_all([body])[0][4] for body in bodies}) == 1


digits = st.lists(st.sampled_from(["0", "00", "09", "10", "2026", "9" * 20, "-", ":"])).map("".join)


@given(digits, digits)
def test_differences_give_the_text_back_or_are_refused(first, second):
    template = Template(first.encode())
    coded = template.differences(second.encode())
    assert coded is None or template.apply(coded[0], coded[1:]) == second.encode()
    assert template.differences(first.encode()) == [0]


def test_a_repeated_id_is_one_difference_and_zeros_are_kept():
    template = Template(b"id 1595550 (1595550) at 10:59, 7")
    assert template.differences(b"id 1595551 (1595551) at 09:59, 12") == [0b1011, 1, -1, 95]


@given(tricky_observations)
def test_a_shortened_time_comes_back_as_written(body):
    key, time, _, _, shape, *values = shapes.split(body)
    assert shapes.rebuild(shape, key, time, *values).encode() == body
