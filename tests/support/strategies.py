"""Observations that are nearly of the usual kind, for Hypothesis."""

import json

from hypothesis import strategies as st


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
strings |= either('"é"', '"٣"', '"inf"', '"\x01"', '"\x7f"', '"\t"')
scalars = numbers | strings | either("null", "true", "false", "NaN", "[1,2]", '{"result":7}')
members = st.builds('"{}"{}{}'.format, either(*NAMES), either(":", ":", ":", ": "), scalars)
usual = st.tuples(
    (numbers | strings).map('"@iot.id":{}'.format),
    times.map('"phenomenonTime":"{}"'.format),
    scalars.map('"result":{}'.format),
)
objects = st.builds(lambda a, b: [*a, *b], usual, st.lists(members, max_size=2))
tricky_observations = (
    objects.flatmap(st.permutations).map(lambda each: "{" + ",".join(each) + "}").map(str.encode)
)
