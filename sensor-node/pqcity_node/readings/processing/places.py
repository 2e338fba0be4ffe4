"""Gives readings the place that their device reported at the same time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, json

from pqcity_core.observation import Facts
from pqcity_core.protocol.records import SeriesInfo

from ..jsontext import UNREADABLE
from .rule import matches

MAX_AGE_SECONDS = 10  # between a reading and its position; a bus moves 150 m in this time
MAX_DEVICES = 10_000  # whose latest position is remembered
NOT_DEGREES = "Its `position` is not a latitude and a longitude in degrees, so it is left out."


class Fix(NamedTuple):
    time: float
    value: float


class Placed(NamedTuple):
    series: str
    facts: Facts
    position: tuple[str, str]


class _Point(Struct):
    coordinates: tuple[float, float]


class _Feature(Struct):
    feature: _Point


class _Placed(Struct):
    FeatureOfInterest: _Feature


class Places:
    """For one source. A position may come in a message of its own, just before the readings."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, int], Fix] = {}  # by device, and 0 or 1 for the axis
        self.trouble: str | None = None

    def find(
        self, readings: Sequence[Placed], infos: Mapping[str, SeriesInfo]
    ) -> list[tuple[float, float] | None]:
        """Longitude and latitude for each, or None."""
        fixes = defaultdict[tuple[str, int], list[Fix]](list)
        for series, facts, position in readings:
            for axis, field in enumerate(position):
                if facts.time and facts.value is not None and matches(field, series, infos[series]):
                    fixes[_device(series, field), axis].append(Fix(facts.time, facts.value))
        for key, found in fixes.items():
            latest = found[-1]
            former = self._latest.pop(key, None)
            if former and all(fix.time != former.time for fix in found):  # or it is corrected
                found.append(former)
            found.sort()
            self._latest[key] = latest
        while len(self._latest) > 2 * MAX_DEVICES:
            del self._latest[next(iter(self._latest))]
        return [self._place(one, fixes) for one in readings]

    def _place(
        self, reading: Placed, fixes: Mapping[tuple[str, int], list[Fix]]
    ) -> tuple[float, float] | None:
        device = next((d for d in _possible_devices(reading.series) if (d, 0) in self._latest), "")
        axes = [(device, 0), (device, 1)]
        if not (reading.facts.time and all(key in self._latest for key in axes)):
            return None
        latitude, longitude = (
            _nearest(fixes.get(key) or [self._latest[key]], reading.facts.time) for key in axes
        )
        if latitude is None or longitude is None or latitude == longitude == 0:  # no fix yet
            return None
        in_degrees = abs(latitude) <= 90 and abs(longitude) <= 180
        self.trouble = None if in_degrees else NOT_DEGREES
        return (longitude, latitude) if in_degrees else None


def moved_by(
    new: Sequence[Placed], repeats: Sequence[Placed], infos: Mapping[str, SeriesInfo]
) -> list[bool]:
    """For each repeat, whether its device has a new position for just its time, and no new
    reading takes its place."""
    placed = {
        (_device(series, field), facts.time)
        for series, facts, position in new
        for field in position
        if matches(field, series, infos[series])
    }
    replaced = {(series, facts.key) for series, facts, _ in new}
    return [
        (series, facts.key) not in replaced
        and any((device, facts.time) in placed for device in _possible_devices(series))
        for series, facts, _ in repeats
    ]


def feature_of_interest(place: tuple[float, float]) -> dict[str, object]:
    return {"feature": {"type": "Point", "coordinates": place}}


def place_in(body: bytes) -> tuple[float, float] | None:
    """The point that `feature_of_interest` wrote, or that a source gave in the same form."""
    with suppress(*UNREADABLE):
        return json.decode(body, type=_Placed).FeatureOfInterest.feature.coordinates
    return None


def _device(series: str, field: str) -> str:
    """A position that is named by its whole series holds for all of the source."""
    return "" if series == field else series.rpartition("/")[0]


def _possible_devices(series: str) -> Iterator[str]:
    """The series, and then each shorter start of its path, down to none."""
    while series:
        yield series
        series = series.rpartition("/")[0]
    yield ""


def _nearest(fixes: Sequence[Fix], time: float) -> float | None:
    at = bisect_left(fixes, time, key=lambda fix: fix.time)
    nearest = min(fixes[max(0, at - 1) : at + 1], key=lambda fix: abs(fix.time - time))
    return nearest.value if abs(nearest.time - time) <= MAX_AGE_SECONDS else None
