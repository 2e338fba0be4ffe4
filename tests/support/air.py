"""Limits worked out from raw readings in exact fractions, with none of the server's code."""

from collections import defaultdict
from datetime import datetime
from fractions import Fraction

HOUR = 3600


def _groups(moment, mean, zone):
    """Each period that holds the moment."""
    if mean in ("1h", "8h"):
        return [moment // HOUR * HOUR + HOUR * (1 + n) for n in range(int(mean[0]))]  # their ends
    local = datetime.fromtimestamp(moment, zone)
    return [local.date() if mean == "day" else local.year]


def _edges(period, mean, zone):
    if mean in ("1h", "8h"):
        return period - int(mean[0]) * HOUR, period
    if mean == "year":
        ends = [datetime(period + n, 1, 1, tzinfo=zone) for n in (0, 1)]
    else:
        ends = [datetime.fromordinal(period.toordinal() + n) for n in (0, 1)]
    return tuple(int(each.replace(tzinfo=zone).timestamp()) for each in ends)


def periods(readings, wait, mean, zone):
    """The start, end, mean and coverage of each. `readings` has numbers by their times."""
    values = defaultdict(list)
    for moment, value in readings.items():
        for period in _groups(moment, mean, zone):
            values[period].append(Fraction(str(value)))
    for period, own in sorted(values.items()):
        start, end = _edges(period, mean, zone)
        yield start, end, sum(own) / len(own), Fraction(len(own) * wait, end - start)


def exceedances(readings, wait, zone, year, mean, high=None, low=None, coverage=0.75):
    sign, limit = (1, high) if low is None else (-1, low)
    found = {}
    for start, end, value, share in periods(readings, wait, mean, zone):
        day = datetime.fromtimestamp(end - 1, zone).date()
        is_beyond = sign * value > sign * Fraction(str(limit))
        if day.year == year and is_beyond and share >= Fraction(str(coverage)):
            key = day if mean == "8h" else end
            if key not in found or sign * value > sign * found[key][2]:
                found[key] = start, end, value, share
    return [tuple(map(float, each)) for each in found.values()]
