"""Works out the figures of some readings. It reads no database."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Annotated, NamedTuple

from msgspec import DecodeError, Meta, Struct, field, json

from pqcity_core.means import KindOfMean
from pqcity_core.observation import parse_time, too_deep
from pqcity_core.overlay import LARGEST, TURN, Overlay

LOUDEST = 1000  # decibels; a level beyond this, either way, is no measurement and is left out
NO_DIRECTION = 1e-9  # a mean vector as short as this points nowhere
# The statistics of a window that stand for all of its raw values, and so weigh as many.
WEIGHTED = ("mean", "leq", "direction")


class Figures(NamedTuple):
    """Those of one line's periods add up with `plus`."""

    readings: int = 0
    numbers: int = 0  # the values that count
    total: float = 0  # of the values, of their energies, or of their vectors towards north
    low: float = math.inf
    high: float = -math.inf
    weight: float = 0  # of the total; 0 also where each number weighs one
    across: float = 0  # the total of the vectors towards east
    # The same three, without the overlay.
    raw_total: float = 0
    raw_weight: float = 0
    raw_across: float = 0
    windows: int = 0  # those of the numbers that come from windows
    seconds: float = 0  # that these cover
    left_out: int = 0  # numbers that the overlay leaves out
    uncertain: int = 0  # expired numbers whose sums do not settle what became of them
    kind: KindOfMean = "arithmetic"

    def mean(self) -> float | None:
        """None where nothing has weight, and where directions cancel out."""
        return _mean(self.kind, self.total, self.across, self._weight())

    def raw_mean(self) -> float | None:
        """As if there were no overlay."""
        if not self.raw_weight:
            return self.mean()
        return _mean(self.kind, self.raw_total, self.raw_across, self.raw_weight)

    def coverage(self, length: float, usual_wait: float | None) -> float | None:
        """The share of a period of this length that the numbers stand for; None if it is not known.
        A window stands for what it covers, and any other number for one of those that were due."""
        if (instants := self.numbers - self.windows) and not usual_wait:
            return None
        due = max(round(length / usual_wait), 1) if usual_wait else 1
        return min(self.seconds / length + instants / due, 1)

    def plus(self, other: "Figures") -> "Figures":
        both = [each for each in (self, other) if each.numbers]
        return Figures(
            self.readings + other.readings,
            self.numbers + other.numbers,
            self.total + other.total,
            min((each.low for each in both), default=math.inf),
            max((each.high for each in both), default=-math.inf),
            self._weight() + other._weight(),
            self.across + other.across,
            self.raw_total + other.raw_total,
            self.raw_weight + other.raw_weight,
            self.raw_across + other.raw_across,
            self.windows + other.windows,
            self.seconds + other.seconds,
            self.left_out + other.left_out,
            self.uncertain + other.uncertain,
            other.kind if self.kind == "arithmetic" else self.kind,
        )

    def weighing(self, weight: float) -> "Figures":
        """With the same mean, and this weight in a sum."""
        scale = weight / own if (own := self._weight()) else 0
        return self._replace(
            total=self.total * scale, across=self.across * scale, weight=own * scale
        )

    def _weight(self) -> float:
        return self.weight or self.numbers - self.windows


def added(some: Sequence[Figures]) -> Figures:
    """As with `plus`, but many times faster. Each has a number."""
    if len(some) <= 1:
        return some[0] if some else Figures()
    columns = dict(zip(Figures._fields, zip(*some, strict=True), strict=True))
    own = {"low": min(columns["low"]), "high": max(columns["high"]), "kind": _kind(some)}
    own["weight"] = sum(map(Figures._weight, some))
    return Figures._make(own[name] if name in own else sum(of) for name, of in columns.items())


def running_means(hours: Sequence[Figures | None], length: int) -> list[float | None]:
    """The mean of each stretch of that many hours in a row."""
    blank = Figures()
    some = [each or blank for each in hours]

    def sums(terms: list[float]) -> Iterable[float]:
        return (
            terms
            if length == 1
            else map(sum, zip(*(terms[n:] for n in range(length)), strict=False))
        )

    kind = _kind(some)
    acrosses = sums([each.across for each in some]) if kind == "vector" else repeat(0)
    totals, weights = sums([each.total for each in some]), sums([each._weight() for each in some])
    return [*map(_mean, repeat(kind), totals, acrosses, weights)]


def _kind(some: Iterable[Figures]) -> KindOfMean:
    return next((each.kind for each in some if each.kind != "arithmetic"), "arithmetic")


def _mean(kind: KindOfMean, total: float, across: float, weight: float) -> float | None:
    if not weight:
        return None
    if kind == "vector":
        if math.hypot(total, across) <= NO_DIRECTION * weight:
            return None
        return round(math.degrees(math.atan2(across, total)), 9) % TURN
    return round(10 * math.log10(total / weight), 9) if kind == "energy" else total / weight


class _Parameters(Struct):
    count: Annotated[int, Meta(ge=0, le=10**12)]
    resultant: Annotated[float, Meta(ge=0, le=1)] = 1
    coverage: Annotated[float, Meta(ge=0, le=1)] = 1


class _Window(Struct):
    parameters: _Parameters
    time: str = field(name="phenomenonTime")


class Sample(NamedTuple):
    time: float
    raw: float | None
    weight: float = 1
    resultant: float = 1  # the length of the mean of a window's directions
    seconds: float | None = None  # of its window, if it has one
    coverage: float = 1  # the share of its readings that the window had

    @classmethod
    def of_window(cls, time: float, raw: float | None, text: str, statistic: str) -> "Sample":
        """One with a count of 0 was sent ahead of its window, for passing a limit. It can be the
        lowest or highest, and weighs nothing. One with no sound count is an ordinary reading."""
        with suppress(DecodeError):
            if not too_deep(text.encode()):
                window = json.decode(text, type=_Window)
                count, end = window.parameters.count, parse_time(window.time.partition("/")[2])[0]
                seconds = max(end - time, 0) if end is not None and count else 0
                weight = count if statistic in WEIGHTED else min(count, 1)
                given = window.parameters
                return cls(time, raw, weight, given.resultant, seconds, given.coverage)
        return cls(time, raw)


class Recipe(NamedTuple):
    """How one series' readings become figures."""

    kind: KindOfMean
    statistic: str | None
    no_data: float | None
    overlay: Overlay

    def is_number(self, raw: float) -> bool:
        return raw != self.no_data and abs(raw) < LARGEST

    def term(self, value: float, resultant: float = 1) -> complex | None:
        """What one value adds to a total. Only a direction has an imaginary part."""
        if self.kind == "vector":
            return cmath.rect(resultant, math.radians(value))
        if self.kind == "energy":
            return energy(value) if abs(value) < LOUDEST else None
        return value if abs(value) < LARGEST else None

    def figures(self, samples: Iterable[Sample]) -> Figures:
        readings, left_out, values, windows = 0, 0, list[float](), list[Sample]()
        total, weight, raw_total, raw_weight = 0j, 0.0, 0j, 0.0
        for each in samples:
            readings += 1
            if each.raw is None or not self.is_number(each.raw):
                continue
            if (term := self.term(each.raw, each.resultant)) is not None:
                raw_total, raw_weight = raw_total + each.weight * term, raw_weight + each.weight
            value, flag = self.overlay.at(each.time).judge(each.raw, None)
            if flag and value is not None:
                term = self.term(value, each.resultant)
            if value is None or term is None:
                left_out += 1
                continue
            values.append(value)
            total, weight = total + each.weight * term, weight + each.weight
            if each.seconds is not None:
                windows.append(each)
        return Figures(
            readings,
            len(values),
            total.real,
            min(values, default=math.inf),
            max(values, default=-math.inf),
            weight,
            total.imag,
            raw_total.real,
            raw_weight,
            raw_total.imag,
            len(windows),
            spanned(windows),
            left_out,
            kind=self.kind,
        )


def spanned(samples: Iterable[Sample]) -> float:
    """The seconds that their windows cover. A late part of a window can only fill it."""
    covered = defaultdict[float, float](float)
    for each in samples:
        if each.seconds:
            more = each.seconds * each.coverage
            covered[each.time] = min(covered[each.time] + more, each.seconds)
    return math.fsum(covered.values())


def energy(level: float) -> float:
    return math.pow(10, level / 10)
