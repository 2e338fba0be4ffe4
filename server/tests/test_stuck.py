"""A sensor that is stuck is a trouble, and one that rests by its nature is none."""

import math
import random

import pytest

from pqcity_server.query import troubles
from pqcity_server.query.watch.stuck import HOURS_READ, Hour, stuck_since
from support.overlays import mark
from support.simulator import reading

HOUR, DAY = 3600, 86_400


def temperature(at, chance):
    return round(11 + 5 * math.sin(at / DAY * math.tau) + chance.gauss(0, 0.3), 1)


def daylight(hours, dark=0):
    return lambda at, chance: round(chance.uniform(50, 900)) if at % DAY < hours * HOUR else dark


def rain(at, chance):
    return chance.choice([0, 0.2, 0.4, 0.6, 1.2, 2.2, 3.4]) if at < 4 * DAY else 0


def counter(at, chance):
    return min(at, 9 * DAY) // 50


def daily_counter(at, chance):
    return at % DAY // 50 if at < 9.5 * DAY else DAY // 100


def switch(at, chance):
    return chance.randrange(3) if at < 9 * DAY else 1


def humidity(at, chance):
    return 100 if at > 9 * DAY else min(100, round(80 + 21 * math.sin(at / DAY) + chance.random()))


def whole_degrees_indoors(at, chance):
    return round(20 + 4 * math.sin(at / DAY / 2))


def verdicts(sensor, wait=600, days=14):
    """After each hour, since when it is taken to be stuck."""
    chance, hours = random.Random(1), []
    for start in range(0, days * DAY, max(wait, HOUR)):
        values = [sensor(at, chance) for at in range(start, start + HOUR, wait)]
        hours.append(
            Hour(start, len(values), min(values), max(values), start + HOUR - min(wait, HOUR))
        )
        yield stuck_since(hours[-HOURS_READ:])


@pytest.mark.parametrize("wait", [600, HOUR])
@pytest.mark.parametrize(
    "sensor",
    [
        *(temperature, rain, counter, daily_counter, switch, humidity, whole_degrees_indoors),
        *(daylight(16), daylight(7), daylight(12, dark=0.4), lambda *_: 5),
    ],
)
def test_what_rests_by_its_nature_is_never_stuck(sensor, wait):
    assert set(verdicts(sensor, wait)) == {None}


@pytest.mark.parametrize(
    ("sensor", "value", "wait", "hours"),
    [
        (temperature, 12.3, 600, 7),
        (temperature, 85, 600, 7),  # what a DS18B20 gives without power
        (temperature, 0, 600, 7),
        (temperature, 12.3, HOUR, 12),
        (daylight(16), 417, 600, 24),
    ],
)
def test_one_that_used_to_vary_is_found(sensor, value, wait, hours):
    found = list(verdicts(lambda at, c: sensor(at, c) if at < 5 * DAY else value, wait, days=7))
    assert found.index(5 * DAY) + 1 == 5 * 24 + hours and set(found) == {None, 5 * DAY}


def test_it_is_a_trouble_until_it_varies_or_is_marked(server):
    node, chance = server.enrol("pi"), random.Random(1)
    now = int(server.clocks.true_time())
    began = now // HOUR * HOUR - 8 * HOUR
    for name in "ab":
        for at in range(began - 3 * DAY, now, 1200):
            node.capture(reading(at, temperature(at, chance) if at < began else 85, at, name))
    node.drain()

    def stuck():
        return sorted((t.series, t.since, t.cause) for t in server.watch() if t.kind == "stuck")

    cause = "It is stuck on 85, where it used to vary. Check the sensor."
    assert stuck() == stuck() == [("a", began, cause), ("b", began, cause)]
    node.capture(reading(1, 12.5, now, "a"))
    node.drain()
    mark(server, "pi", began, None, "no power", "--series", "b")
    assert stuck() == []
    ended = {t.series: t.outcome for t in troubles.past(server.db, 9) if t.kind == "stuck"}
    assert ended == {"a": "It varies again.", "b": None}
