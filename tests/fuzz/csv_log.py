"""A logger's CSV file, read half written, whole, and rewritten. The first byte chooses keys."""

from contextlib import suppress
from threading import Event

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.preview import Preview
from pqcity_node.inputs.types import parse_sources

from .messages import check_records

CASES = [
    ({}, b'Well\ntime,a (m),b\n2026-03-14T12:00:00Z,1.5,"x\ny"\n2026-03-14T12:00:00Z,NAN,(2)\n'),
    (
        {"zone": "Europe/Berlin"},
        b"Date;Time;a\r\n;;m\r\n26.10.2025;02:30;1.234,5\r\n26.10.2025;02:00;7 %",
    ),
    (
        {"time": "t", "decimal": "."},
        b't\ta\n3/14/26 1:00 PM\t"1,234"\n\0\0\x001773489600\t-9999\nt\tb\n',
    ),
    ({"encoding": "utf-16", "time_format": "excel"}, "time,°C\n46095.5,1\n".encode("utf-16")),
    (
        {"device": "{site}", "key": "k", "unit": "u", "zone": "America/New_York"},
        b"site,time,k,value,u\nA,2026-11-01 01:30,x,1,m\nB,2026-11-01 01:00,x,2,m\nA,1,x,,\n",
    ),
    (
        {"columns": ["", "y", "d", "t", "a"], "time": ["y", "d", "t"], "time_format": "%Y %j %H%M"},
        b"1,2026,74,2400,.5\n1,2026,75,5,7\n",
    ),
    (
        {},
        b"Time zone: UTC\n,,Wind,Rain\nDate,Hour,a,a\n,,m,m\n20260301,24,1,2\n"
        b'"Date Time, GMT-05:00","T, C (LGR S/N: 1)"\n03/17/26 11:30 PM,4\nx,y\n',
    ),
]


class Recorder(Preview):
    def capture(self, source, items, cursor=None):
        check_records(item.record for item in items)
        return super().capture(source, items, cursor)


class Target:
    def __init__(self, folder):
        self.folder = folder
        self.seeds = [bytes([number]) + text for number, (_, text) in enumerate(CASES)]

    def __call__(self, data):
        keys, sink = CASES[sum(data[:1]) % len(CASES)][0], Recorder(10**6)
        (table,) = parse_sources([{"type": "csv", "path": "log.csv", **keys}])
        source = table.open(self.folder)
        for text in (data[1 : len(data) // 2], data[1:], data[1:].replace(b"1\n", b"2\n")[:-2]):
            (self.folder / "log.csv").write_bytes(text)
            with suppress(PqcityError):
                source.run(sink, Event(), once=True)

    def close(self):
        pass
