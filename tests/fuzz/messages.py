"""The mapping from a message to readings. The first byte chooses the rule."""

import json

from pqcity_core.observation import interpret
from pqcity_core.protocol.limits import MAX_LABEL, MAX_RECORD_BYTES
from pqcity_core.protocol.records import Kind
from pqcity_node.readings.clock import Moment
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import to_items
from pqcity_node.readings.rule import MappingRule

ARRIVAL = Moment(1_772_366_400, 60)
CASES = [
    (MappingRule(), b'{"a": {"b": [1, 2.50, nan]}, "c": 21,5, "d": "0,5"}\0'),
    (MappingRule(), b"21,5"),
    (
        MappingRule(fields=("a", "*.c"), time="t", zone="Europe/Berlin", device="{2+}/{d.0}"),
        b'{"t": "2025-10-26T02:30:00", "d": ["x"], "a": [true], "b": {"c": -1e3}}',
    ),
    (
        MappingRule(each="l", key="k", value="v", unit="u", time="t", id="i"),
        b'{"t": 1772366400000, "i": 7, "l": [{"k": "a", "v": 1, "u": "m", "t": 1772366400.5}]}',
    ),
    (
        MappingRule(format="senml"),
        b'[{"bn": "a", "bt": 1772366400, "bv": 1.5, "v": 2}, {"bt": 0, "t": -5, "vb": true}]',
    ),
    (MappingRule(format="influx"), b'a\\ b,c=d e=4i,f="g\\"",h=.5e1 1772366400000000000\nx y=t'),
    (MappingRule(time="at"), b"PASSKEY=0A1B&at=2026-03-01+12%3A00%3A00&t=58.1&t=2&p=997.4hPa"),
    (MappingRule(time=["d", "c"]), b'd=2026/03/01 c=11:45 a, rh=61,5 %; s="x=1"'),
    (
        MappingRule(time=["ts", ".t"], zone="Europe/Berlin"),
        b'{"t": 1772366400, "v": "3 V", "h": [{"ts": "26.10.2025 02:30", "v": 1}, {"ts": 0}]}',
    ),
    (MappingRule(pattern=r"(?P<k>\w+)\((?P<value>[^)]*)\)", key="k"), b"a(01.50)\nb(x)"),
]


class Target:
    def __init__(self, folder):
        self.seeds = [bytes([number]) + payload for number, (_, payload) in enumerate(CASES)]

    def __call__(self, data):
        rule = CASES[sum(data[:1]) % len(CASES)][0]
        readings, unusable = map_message(rule, data[1:], ARRIVAL, "a/b")
        assert readings or unusable, "a message vanished"
        identities = check_records(item.record for item in to_items(readings, rule))
        assert len(identities) == len(readings), "one reading would hide another"

    def close(self):
        pass


def check_records(records):
    """Returns the readings' identities."""
    identities = set()
    for record in records:
        assert 0 < len(record.series) <= MAX_LABEL and b"\0" not in record.series.encode()
        assert len(record.body) <= MAX_RECORD_BYTES
        assert isinstance(json.loads(record.body, parse_int=str), dict)
        if record.kind == Kind.READING:
            facts = interpret(record.body)
            assert facts.time is not None
            identities.add((record.series, facts.key))
    return identities
