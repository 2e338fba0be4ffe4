"""A small town with places, and base maps for it."""

import json
import struct
import time
import zlib

from pqcity_core.protocol.records import Kind, Record

from .simulator import reading
from .web import HOSTILE, described

SQUARE = [[[9.1, 48.7], [9.3, 48.7], [9.3, 48.8], [9.1, 48.8], [9.1, 48.7]]]
SHAPES = {
    "type": "Feature",
    "properties": {"Name": "Old town <b>", "owner": "A. Private-Person"},
    "geometry": {"type": "Polygon", "coordinates": SQUARE},
}
MARKET, RING, HARBOUR, MARKET_HEAT, HIDDEN, UNPLACED, BUS = range(1, 8)  # the series' ids
_RULES = """series = [
    {node = "pi-1", district = "Old town", public = true},
    {node = "pi-2", district = "Riverside"},
    {node = "pi-2", series = "bus", public = true},
    {series = "ring", high = 40},
]"""


def at(id, value, when, series, latitude, longitude):
    """A reading that brings its own place."""
    point = {"type": "Point", "coordinates": [longitude, latitude]}
    body = json.loads(reading(id, value, when, series).body)
    text = json.dumps(body | {"FeatureOfInterest": {"feature": point}})
    return Record(Kind.READING, series, text.encode())


def build(server, public=True):
    """Ring road is past its limit, Harbour is silent, and the bus goes north. With no `public`
    series, the pages ask for no login."""
    server.configure(_RULES if public else _RULES.replace(", public = true", ""))
    one, two, now = server.enrol("pi-1"), server.enrol("pi-2"), int(time.time())

    def send(node, series, name, latest, place=(), measure=("NO₂", "µg/m³"), ago=0):
        keys = ("property", "unit", "latitude", "longitude")
        node.capture(described(series, name=name, **dict(zip(keys, measure + place, strict=False))))
        times = {n: now - ago - n * 600 for n in reversed(range(30))}
        node.capture(*(reading(n, latest - n % 4, when, series) for n, when in times.items()))
        node.drain()

    send(one, "market", "Market square", 21.5, (48.78, 9.18))
    send(one, "ring", "Ring road", 55, (48.75, 9.26))
    send(one, "harbour", "Harbour", 12, (48.71, 9.12), ago=6 * 3600)
    send(one, "heat", "Market heat", 19, (48.78, 9.18), ("Temperature", "°C"))
    send(two, "hidden", HOSTILE, 30, (48.72, 9.21))
    send(two, "unplaced", "Cellar", 7)
    two.capture(described("bus", name="Bus 42", property="Noise", unit="dB"))
    two.capture(
        *(at(n, 60 + n, now - (19 - n) * 60, "bus", 48.7 + n / 200, 9.15) for n in range(20))
    )
    two.drain()
    server.upkeep()
    return one, two


def _varints(*numbers):
    def one(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + one(n >> 7)

    return b"".join(map(one, numbers))


def _field(number, content):
    return _varints(number << 3 | 2, len(content)) + content


def vector_tile(layer):
    """One polygon fills it."""
    ring = _varints(9, 0, 0, 26, 8192, 0, 0, 8192, 8191, 0, 15)
    feature = _varints(3 << 3, 3) + _field(4, ring)
    about = _varints(15 << 3, 2, 5 << 3, 4096) + _field(1, layer.encode())
    return _field(3, about + _field(2, feature))


def png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixel = chunk(b"IDAT", zlib.compress(b"\0\x10\x80\x10"))
    return b"\x89PNG\r\n\x1a\n" + head + pixel + chunk(b"IEND", b"")


def pmtiles(tile, layers=()):
    """Version 3, with this one tile everywhere down to zoom 14. With no layers, it is a PNG."""
    directory = _varints(1, 0, (4**15 - 1) // 3, len(tile), 1)
    credit = "<a href='#'>© The city's surveyors</a>"
    about = {"vector_layers": [{"id": name} for name in layers], "attribution": credit}
    metadata = json.dumps(about).encode()
    tiles_at = 127 + len(directory) + len(metadata)
    sections = 127, len(directory), 127 + len(directory), len(metadata), 0, 0, tiles_at, len(tile)
    kinds = 1, 1, 1, 1 if layers else 2  # clustered, nothing compressed, and the tiles' type
    world = -180 * 10**7, -85 * 10**7, 180 * 10**7, 85 * 10**7
    header = struct.pack(
        "<7sB11Q6B4iB2i", b"PMTiles", 3, *sections, 0, 1, 1, *kinds, 0, 14, *world, 0, 0, 0
    )
    return header + directory + metadata + tile
