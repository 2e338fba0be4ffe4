"""The raw sums that expired readings leave, and what an overlay can still make of them.

They give exact figures under the overlay that they expired under, and under any other that treats
all readings of a summary alike, except for a gain on levels or directions.

Otherwise the figures are approximate. If a new mark starts or ends within the hour, or a new valid
range cuts through its values, all that may be invalid is left out. If a new calibration starts
within it, it takes the one at its middle, and must be valid under each. A level or direction that
gets a new gain, or that expired while its mean was arithmetic, takes the arithmetic mean, and
directions over 180° apart are left out.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pqcity_core.overlay import PLAIN, TURN, Stretch

from .sums import LOUDEST, Figures, Recipe, Sample, energy, spanned


class Summary(NamedTuple):
    """Of some readings of one series and hour. `hourly` gives only the fields up to `total`."""

    readings: int
    numbers: int
    first_time: float
    last_time: float
    low: float | None
    high: float | None
    total: float
    windows: int = 0
    seconds: float = 0
    weight: float = 0  # the totals below are weighted
    weighted: float = 0
    energy: float = 0
    north: float = 0
    east: float = 0

    @property
    def is_whole(self) -> bool:
        return bool(self.weight or self.windows)

    def less(self, known: Sequence["Summary"]) -> "Summary":
        """Of an hour's row in `hourly`: the share of the readings that left nothing else."""
        readings = self.readings - sum(each.readings for each in known)
        return self._replace(
            readings=readings,
            numbers=max(0, min(readings, self.numbers - sum(each.numbers for each in known))),
            total=self.total - sum(each.total for each in known),
        )


def summarize(recipe: Recipe, samples: Iterable[Sample]) -> dict[str, Summary]:
    """Readings that the overlay treats alike share a key, and are summed together."""
    parts = defaultdict[str, list[Sample]](list)
    for each in samples:
        stretch, raw = recipe.overlay.at(each.time), each.raw
        if raw is None or not recipe.is_number(raw):
            parts[""].append(each._replace(raw=None, seconds=None))
        else:
            value = stretch.calibrated(raw)
            is_level = max(abs(raw), abs(value)) < LOUDEST
            turns = round((value - raw * (stretch.gain or 1) - stretch.offset) / TURN)
            alike = stretch.since, stretch.side(value), turns * stretch.wraps, int(is_level)
            parts[" ".join(map(str, alike))].append(each)
    return {part: _summary(some) for part, some in parts.items()}


def _summary(samples: list[Sample]) -> Summary:
    numbers = [(each.raw, each) for each in samples if each.raw is not None]
    vector = sum(cmath.rect(s.weight * s.resultant, math.radians(raw)) for raw, s in numbers)
    return Summary(
        len(samples),
        len(numbers),
        min(each.time for each in samples),
        max(each.time for each in samples),
        min((raw for raw, _ in numbers), default=None),
        max((raw for raw, _ in numbers), default=None),
        math.fsum(raw for raw, _ in numbers),
        sum(each.seconds is not None for each in samples),
        spanned(samples),
        math.fsum(each.weight for _, each in numbers),
        math.fsum(raw * each.weight for raw, each in numbers),
        math.fsum(energy(raw) * each.weight for raw, each in numbers if abs(raw) < LOUDEST),
        float(vector.real),
        float(vector.imag),
    )


def figures_of(recipe: Recipe, summary: Summary) -> Figures:
    """Exact, or else `uncertain`. Numbers that may be invalid are left out."""
    figures, numbers = Figures(summary.readings, kind=recipe.kind), summary.numbers
    if not numbers or summary.low is None or summary.high is None:
        return figures
    ends, weight = (summary.low, summary.high), summary.weight if summary.is_whole else numbers
    if (raw := _total(recipe, summary, ends, PLAIN)[0]) is not None:
        figures = figures._replace(raw_total=raw.real, raw_weight=weight, raw_across=raw.imag)
    end = math.nextafter(summary.last_time, math.inf)
    stretches = recipe.overlay.between(summary.first_time, end)
    if any(marked := [each.mark is not None for each in stretches]):
        return figures._replace(left_out=numbers, uncertain=0 if all(marked) else numbers)
    stretch = recipe.overlay.at((summary.first_time + summary.last_time) / 2)
    low, high = _calibrated_ends(stretch, *ends)
    total, is_exact = _total(recipe, summary, ends, stretch)
    sides = {each.side(end) for each in stretches for end in _calibrated_ends(each, *ends)}
    if any(sides):
        total, is_exact = None, len(sides) == 1
    if not is_exact or len({(each.gain, each.offset) for each in stretches}) > 1:
        figures = figures._replace(uncertain=numbers)
    if total is None:
        return figures._replace(left_out=numbers)
    return figures._replace(
        numbers=numbers,
        total=total.real,
        low=low,
        high=high,
        weight=weight,
        across=total.imag,
        windows=summary.windows,
        seconds=summary.seconds,
    )


def _total(
    recipe: Recipe, summary: Summary, ends: tuple[float, float], stretch: Stretch
) -> tuple[complex | None, bool]:
    """The calibrated numbers' total, or the best that can be said, and whether it is exact."""
    gain, offset, is_whole = stretch.gain or 1, stretch.offset, summary.is_whole
    low, high = sorted(raw * gain + offset for raw in ends)
    if recipe.kind == "energy":
        if max(-low, high) >= LOUDEST:
            return None, low >= LOUDEST or high <= -LOUDEST
        if is_whole and gain == 1 and max(map(abs, ends)) < LOUDEST:
            return summary.energy * energy(offset), True
    if recipe.kind == "vector":
        if is_whole and abs(gain) == 1:
            turn = cmath.rect(1, math.radians(offset))
            return complex(summary.north, gain * summary.east) * turn, True
        if high - low >= TURN / 2:
            return None, False  # their plain mean may point the opposite way
    if not (weight := summary.weight if is_whole else summary.numbers):
        return 0, True
    plain = (summary.weighted if is_whole else summary.total) / weight * gain + offset
    term = recipe.term(min(max(plain, low), high))
    is_exact = (recipe.kind == "arithmetic" or low == high) and (is_whole or not recipe.statistic)
    return None if term is None else weight * term, is_exact


def _calibrated_ends(stretch: Stretch, low: float, high: float) -> tuple[float, float]:
    """The lowest and highest that the numbers can be."""
    ends = stretch.calibrated(low), stretch.calibrated(high)
    if stretch.wraps and abs(ends[1] - ends[0] - (high - low) * (stretch.gain or 1)) > TURN / 2:
        return 0, TURN
    return min(ends), max(ends)
