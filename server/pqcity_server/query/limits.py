"""Which limits of `[[limit]]` each line has, and whether they are in its unit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pqcity_core.errors import PqcityError

from .. import config
from ..config.limits import Averaging, LimitRule
from ..config.selection import SeriesIndex, fold, matches
from ..store import Database
from ..store.rollups import HOUR
from ..store.units import plain_unit
from . import restricted, series, window_lengths
from .series import Series
from .words import count, one_line, shortened, span

ROUNDING = 1e-12  # of a mean, that sums of binary fractions may add
_MEANS = {"1h": "hourly", "8h": "running 8-hour", "day": "daily", "year": "annual"}
_SECONDS = {"1h": HOUR, "8h": 8 * HOUR}  # no window is longer than a day
_COUNTED = {"1h": "hour", "8h": "day", "day": "day", "year": "year"}
_MISFIT_FOR_VISITORS = (
    "It is not held to its limit, which is in another unit, or for a mean that it does not give."
)


class Limit(NamedTuple):
    """One side of a section, for one line."""

    mean: Averaging
    side: str  # high or low
    value: float
    unit: str | None
    coverage: float
    allowed: int | None
    notify: tuple[str, ...]
    misfit: str | None = None  # why the line cannot be held to it

    @property
    def name(self) -> str:
        """Tells a line's limits apart."""
        return f"{self.mean} {self.side} {self.value:.15g}"

    @property
    def subject(self) -> str:
        """That of its troubles. A line has one for all the limits that do not fit it."""
        return "" if self.misfit else self.name

    @property
    def mean_words(self) -> str:
        return f"{_MEANS[self.mean]} mean"

    @property
    def way(self) -> str:
        return "above" if self.side == "high" else "below"

    @property
    def title(self) -> str:
        return f"{self.mean_words.capitalize()} {self.way} {self.amount()}"

    def is_passed_by(self, number: float) -> bool:
        """One that equals the limit is within it."""
        if number > self.value if self.side == "high" else number < self.value:
            return abs(number - self.value) > abs(self.value) * ROUNDING
        return False

    def amount(self, mean: float | None = None) -> str:
        """The limit, or a mean with enough digits to show on which side of it that lies."""
        number = self.value
        if mean is not None:
            near = (float(f"{mean:.{digits}g}") for digits in range(4, 18))
            number = next(n for n in near if self.is_passed_by(n) == self.is_passed_by(mean))
        return one_line(f"{number:.15g} {shortened(self.unit or '', 40)}".strip())

    def times(self, number: int) -> str:
        """So many exceedances, in what they are counted in."""
        return count(number, _COUNTED[self.mean])


def settings_of(folder: Path) -> config.ServerConfig | None:
    """Those in force, if any are. It is quick while the file stays the same."""
    text = b""
    with suppress(OSError):
        text = (folder / config.FILE).read_bytes()
    with suppress(PqcityError):
        return _in_force(folder, text)
    return None


@lru_cache(1)
def _in_force(folder: Path, text: bytes) -> config.ServerConfig:
    """`text` is for the cache."""
    return config.in_force(folder).settings


def of_lines(
    db: Database, rules: Sequence[LimitRule], lines: Sequence[Series] | None = None
) -> dict[int, list[Limit]]:
    """By the line's id. `lines` are all that there are, if the caller has them at hand.

    Of two alike the later holds, and the recipients of both are told. One in another unit is left
    out where the line has one for the same mean and side in its own.
    """
    if (shown := restricted.series_ids(db)) is not None:  # a section means the same to everybody
        every = of_lines(restricted.whole(db), rules) if rules else {}
        return {id: for_visitors(every[id]) for id in shown & every.keys()}
    fitting, others = defaultdict[int, dict[str, Limit]](dict), defaultdict[int, list[Limit]](list)
    for rule, covered_lines in covered(db, rules, lines):
        unit = rule.unit or first_unit(covered_lines)
        windows = window_lengths.at(db, covered_lines) if rule.averaging() in _SECONDS else {}
        for line in covered_lines:
            for limit in _limits(rule, unit, line, windows.get(line.id)):
                if limit.misfit:
                    others[line.id].append(limit)
                else:
                    earlier = fitting[line.id].get(limit.name)
                    notify = limit.notify + (earlier.notify if earlier else ())
                    fitting[line.id][limit.name] = limit._replace(notify=notify)
    found = {id: list(limits.values()) for id, limits in fitting.items()}
    for id, limits in others.items():
        held = {(each.mean, each.side) for each in found.setdefault(id, [])}
        found[id] += [each for each in limits if (each.mean, each.side) not in held]
    return found


def for_visitors(limits: Sequence[Limit]) -> list[Limit]:
    """The unit and the words of a limit that does not fit may come from a hidden series."""
    shown = (
        each._replace(unit=None, misfit=_MISFIT_FOR_VISITORS) if each.misfit else each
        for each in limits
    )
    return list(dict.fromkeys(shown))


def covered(
    db: Database, rules: Sequence[LimitRule], lines: Sequence[Series] | None = None
) -> Iterator[tuple[LimitRule, list[Series]]]:
    """Each section with its lines. A line is covered if any of its series is chosen."""
    if not rules:
        return
    by_part = {part.id: line for line in lines or series.lines(db) for part in line.parts()}
    candidates = series.candidates_of({line.id: line for line in by_part.values()}.values())
    index = SeriesIndex(series.node_index(db), candidates)
    properties = {line.property or "" for line in by_part.values()}
    for rule in rules:
        terms = [fold(term) for term in rule.properties()]
        wanted = {each for each in properties if any(matches(t, fold(each)) for t in terms)}
        ids = index.select(rule.selection()) - series.reassigned(db, rule.selection())
        chosen = {by_part[id].id: by_part[id] for id in ids}
        yield rule, [each for each in chosen.values() if not terms or each.property in wanted]


def first_unit(lines: Sequence[Series]) -> str | None:
    """That of the oldest series in service, so that no newcomer changes what a limit means."""
    ranked = [(line.retired, min(line.part_ids()), line.unit) for line in lines if line.unit]
    return min(ranked)[-1] if ranked else None


def _limits(
    rule: LimitRule, unit: str | None, line: Series, window: float | None
) -> Iterator[Limit]:
    odd = [part for part in line.parts() if part is line or part.unit]
    odd = [part for part in odd if plain_unit(part.unit or "") != plain_unit(unit or "")]
    misfit = _misfit(rule, unit, odd[0], line) if odd else None
    if not misfit and window and window > _SECONDS[rule.averaging()]:
        misfit = (
            f"It is not held to its limit: its windows of {span(window)} give no "
            f"{_MEANS[rule.averaging()]} mean. Shorten its source's `window`."
        )
    for side, value in ("high", rule.high), ("low", rule.low):
        if value is not None:
            shown = unit if misfit else line.unit
            figures = rule.coverage, rule.allowed, rule.notify
            yield Limit(rule.averaging(), side, value, shown, *figures, misfit)


def _misfit(rule: LimitRule, unit: str | None, odd: Series, line: Series) -> str:
    who = "it" if odd is line else "a series that it continues"
    own = f"is in {shortened(odd.unit, 40)}" if odd.unit else "has no unit"
    if not odd.unit:
        mend = "Give it a `unit` in [[series]]."
    elif rule.unit:
        mend = "Add a [[limit]] in its unit."
    else:
        mend = "Write a [[limit]] with `unit` for each."
    taken = "is" if rule.unit else "names no unit, and its oldest series is"
    return one_line(
        f"It is not held to its limit: {who} {own}, but the limit {taken} in "
        f"{shortened(unit or '', 40)}. {mend}"
    )
