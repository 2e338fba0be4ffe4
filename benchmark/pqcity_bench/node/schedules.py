"""What a node's source hands over as the days pass: observations shaped like Toronto's.

The same schedule gives the same readings on every machine.
"""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, cycle
from typing import NamedTuple

from msgspec import json

from .. import workload

HOUR, DAY = 3600, 86_400
START = 1_780_000_000  # the date at which every simulation begins
SOURCE = "toronto-bikeshare-dock.example.org"
_FIRST_DATASTREAM, _DOCKS = 206_051, 30
_SHAPE = workload.observation(0)
_SHAPE_FIELDS = json.decode(_SHAPE)


class Schedule(NamedTuple):
    seconds: float  # between batches
    readings: int  # in each, all from different Datastreams


class Reading(NamedTuple):
    id: int
    datastream: int
    time: float
    body: bytes


def batches(schedule: Schedule) -> Iterator[tuple[float, list[Reading]]]:
    """Each batch, with the seconds after `START` at which the node has it.

    As in the real feed, a batch's times are some milliseconds apart, its ids are not quite in
    order, and its results are small counts. The service's other Datastreams use up ids between
    batches, and each batch is up to two seconds late.
    """
    chance, next_id = random.Random(0), _SHAPE_FIELDS["@iot.id"]
    bikes = [chance.randrange(_DOCKS) for _ in range(schedule.readings)]
    stations = cycle(range(len(bikes)))
    for number in count():
        moment = START + (number + 0.5) * schedule.seconds + chance.uniform(0, 2)
        ids = sorted(
            range(next_id, next_id + schedule.readings), key=lambda n: chance.gauss(n, 0.6)
        )
        next_id += schedule.readings + chance.randrange(round(schedule.seconds) + 1)
        readings = []
        for id, station in zip(ids, stations, strict=False):
            moment += chance.expovariate(1 / 0.008)
            bikes[station] = min(abs(bikes[station] + chance.randint(-4, 4)), _DOCKS)
            body = _observation(id, moment, bikes[station])
            readings.append(Reading(id, _FIRST_DATASTREAM + station, moment, body))
        yield moment - START, readings


def plaintext(readings: list[Reading]) -> bytes:
    """The observations' JSON and nothing else, not even commas."""
    return b"".join(reading.body for reading in readings)


def _observation(id: int, moment: float, bikes: int) -> bytes:
    written = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
    return (
        _SHAPE.replace(b"%d" % _SHAPE_FIELDS["@iot.id"], b"%d" % id)
        .replace(_SHAPE_FIELDS["phenomenonTime"].encode(), written.encode())
        .replace(b'"result":"%b"' % _SHAPE_FIELDS["result"].encode(), b'"result":"%d"' % bikes)
    )
