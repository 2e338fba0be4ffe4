"""An invented town, delivered by real nodes, in which something of every kind is wrong."""

import json
import math
import random
import time

from pqcity_core.protocol.records import Kind, Record
from pqcity_server.store import cursors

from .simulator import reading
from .web import described, written

HOUR = 3600
PLACES = ["Market square", "Ring road", "Harbour", "Central station", "Schloßpark", "Mill bridge"]
DISTRICTS = ["Old town", "Riverside", "North"]
PAIRS = [("X-Wing", "ML-DSA-65"), ("ML-KEM-768", "Falcon-512"), ("ML-KEM-1024", "ML-DSA-87")]
MEASURES = {  # name, unit, mean, daily swing, decimals
    "no2": ("NO₂", "µg/m³", 28, 14, 1),
    "pressure": ("Air pressure", "hPa", 1013.4, 0.6, 1),
    "level": ("Water level", "m", 1.8, 0.2, 2),
    "temperature": ("Air temperature", "°C", 11, 5, 1),
    "noise": ("Noise", "dB", 58, 9, 0),
    "pm25": ("PM2.5", "µg/m³", 12, 5, 1),
    "humidity": ("Humidity", "%", 68, 16, 0),
}
LONG_ERROR = (
    "GET https://sensors.example.org/v1.1/Datastreams(4711)/Observations?$orderby=phenomenonTime"
    "%20asc&$top=1000&$filter=phenomenonTime%20gt%202026-03-01T08:00:00Z failed five times in a"
    " row, the last time because the certificate has expired"
)


def beat(node, **figures):
    node.capture(Record(Kind.STATUS, "", json.dumps({"version": "1.0.0"} | figures).encode()))
    node.drain()


def build(server, nodes=8, measures=3, hours=30, wait=1800):
    """pi-01 has a flood and a gap, pi-02 a failing source and a silent series, pi-03 is silent,
    pi-04 has a backlog and lost readings, pi-05 wrong times, and pi-06 is revoked but trying."""
    names, now = [f"pi-{n:02}" for n in range(1, nodes + 1)], time.time()
    rules = [
        f'{{node = "{name}", district = "{DISTRICTS[n % 3]}"}}' for n, name in enumerate(names)
    ]
    rules.append('{node = "pi-01", series = "level", high = 2.5}')
    server.configure(
        f'zone = "Europe/Berlin"\nseries = [{", ".join(rules)}]\n'
        'forward = [{type = "webhook", url = "http://127.0.0.1:9/", name = "city-portal"}]'
    )
    fleet, chance = {}, random.Random(1)
    for n, name in enumerate(names):
        kem, signature = PAIRS[n % 3]
        node = fleet[name] = server.enrol(name, kem=kem, signature=signature)
        place = f"{PLACES[n % 6]} {n // 6 + 1}".removesuffix(" 1")
        for series, (measure, unit, mean, swing, decimals) in [*MEASURES.items()][:measures]:
            node.capture(described(series, name=f"{place}, {measure}", property=measure, unit=unit))
            stopped = 5 * HOUR * (name == "pi-03" or (name, series) == ("pi-02", "no2"))
            readings, drift = [], 0
            for ago in reversed(range(stopped + 20 + n, hours * HOUR, wait)):
                drift = 0.9 * drift + chance.gauss(0, 0.1)
                value = mean + swing * (math.sin((now - ago) / 86400 * math.tau + n / 9) + drift)
                value += 1.3 * math.exp(-ago / 9000) * ((name, series) == ("pi-01", "level"))
                if not (name == "pi-01" and 9 * HOUR < ago < 12 * HOUR):
                    readings.append(reading(ago, round(value, decimals), int(now) - ago, series))
            node.capture(*readings)
        beat(node, disk_free=11 * 10**9, temperature=47.2, clock_synced=True)
    beat(fleet["pi-02"], source_errors={"air-quality": LONG_ERROR})
    beat(fleet["pi-04"], backlog=900, backlog_age=2400, lost=37)
    fleet["pi-05"].capture(
        described("counter", name="Cycle counter"),
        written("counter", 1, "yesterday", 412),
        described("rain", name="Rain gauge", unit="mm"),
        written("rain", 1, "2099-01-01T00:00:00Z", 0.2),
    )
    fleet["pi-05"].drain()
    forged = bytearray(fleet["pi-01"].seal(reading(1))[0])
    forged[len(forged) // 2] ^= 1
    frames = [bytes(forged), fleet["pi-06"].seal(reading(1))[0]]
    beat(fleet["pi-06"], lost=5)
    server.revoke("pi-06")
    server.upkeep()
    server.handle(frames)
    server.db.change("UPDATE node SET last_seen = ? WHERE name = 'pi-03'", now - 5 * HOUR)
    server.db.change(
        "UPDATE heartbeat SET time = ? WHERE node = (SELECT id FROM node WHERE name = 'pi-03')",
        now - 6 * HOUR,
    )
    server.upkeep()
    server.db.change("UPDATE node SET active_since = ? WHERE name != 'pi-03'", now - hours * HOUR)
    cursors.note_error(server.db, "city-portal", "HTTP 503 Service Unavailable")
    return fleet
