"""Dates the rows of the hour that comes twice when summer time ends, by the rows around them.

Times are seconds. A `local` one is the clock's face, read as if it were UTC.
"""

from datetime import UTC, datetime
from enum import Enum, auto
from itertools import pairwise, takewhile
from statistics import median_low
from typing import NamedTuple

from msgspec import Struct

from ..unusable import Ambiguous, Unusable

HOUR = 3600
HOURLY = 3000  # rows that are this far apart do not step back when the clock does
SLACK = 120  # between a logger's clock and the node's


class Misread(Ambiguous):
    """A stop which shows that the rows just above it are misread too."""


class Undatable(Unusable):
    """A row that is well written, so that no key would mend it."""


class Relation(Enum):
    """What a file is to the rows that were read before it."""

    NEXT = auto()  # it follows them
    REWRITE = auto()  # it has taken the place of their file
    SAME = auto()  # it starts with them


class Time(NamedTuple):
    local: float
    first: float
    second: float  # later than `first` only in the repeated hour
    subject: str = ""  # a long table goes through the hour once for each
    zoneless: bool = False
    is_assumed: bool = False  # no key or cell gives its zone, so its clock may shift unannounced
    checksum: int = 0  # of the row

    @property
    def is_twice(self) -> bool:
        return self.second > self.first or (self.is_assumed and may_repeat(self.local))

    def shares_its_hour(self, other: "Time") -> bool:
        return self.is_twice and self.local // HOUR == other.local // HOUR


class Order(Struct, array_like=True):
    """What the rows so far say of the next. The first five outlast a file."""

    newest_first: bool | None = None
    step: float = 0  # between rows; 0 if unknown
    newest: float | None = None
    newest_checksum: int = 0
    last_gap: float = 0
    anchor: float | None = None  # the last row's time that comes only once
    opens_in_second: bool | None = False  # for a file that starts in the hour; None if untold
    passes: dict[str, tuple[float, bool]] = {}  # each subject's last row in it: local, and second?

    def for_new_file(self) -> "Order":
        return Order(self.newest_first, self.step, self.newest, self.newest_checksum, self.last_gap)

    def study(self, times: list[Time], relation: Relation | None) -> None:
        """`times` are a file's first, or with no `relation` those that were added to it."""
        pairs = [(a, b) for a, b in pairwise(times) if a.local != b.local]
        steps = [b.local - a.local for a, b in pairs if not a.shares_its_hour(b)]
        turns = [(b.local - a.local) % HOUR for a, b in pairs if a.shares_its_hour(b)]
        shorter = [turn - HOUR * (turn > HOUR / 2) for turn in turns]  # way round the hour
        if steps and relation:
            self.newest_first = 2 * sum(step < 0 for step in steps) > len(steps)
        elif self.newest_first is None and times:
            self.newest_first = self._direction(times, shorter, relation)
        if spacings := steps or [step for step in shorter if abs(step) >= SLACK or not self.step]:
            self.step = median_low(map(abs, spacings))
        elif times and self.newest is not None:
            self._note_gap(times[0].first - self.newest, times[0].is_twice)

    def open(self, times: list[Time], written: float, relation: Relation, is_final: bool) -> None:
        """Settles which pass a file starts in. `written` is its time of modification."""
        try:
            self._open(times, written, relation)
        except Misread:
            if not is_final or times[0].is_assumed:
                raise
            self.opens_in_second = None  # no later row will tell, so these rows are lost

    def _open(self, times: list[Time], written: float, relation: Relation) -> None:
        run = list(takewhile(lambda time: time.is_twice, times))
        if not run:
            return
        if run[0].is_assumed:
            is_whole = len(run) == len(times) and relation is not Relation.SAME
            if is_whole and 0 < (self.newest or 0) - max(run).first < HOUR:
                raise self._stop(run[0])
            return
        last: dict[str, float] = {}
        turns = False
        for time in run:
            turns = turns or (time.subject in last and self._turns(last[time.subject], time.local))
            last[time.subject] = time.local
        if turns and self.newest_first is None and len({time.local for time in run}) > 1:
            raise self._stop(run[0])
        if turns or len(run) < len(times):
            self.opens_in_second = turns == bool(self.newest_first)
        elif relation is Relation.SAME:
            self.opens_in_second = (self.newest or 0) >= run[0].second
        else:
            self.opens_in_second = self._is_second(run, written, relation is Relation.REWRITE)

    def place(self, time: Time) -> float:
        """Raises `Misread` or `Undatable`, and then changes nothing."""
        seconds, above = time.first, self.passes.get(time.subject)
        if above and above[0] // HOUR != time.local // HOUR:
            above = None
        if not time.is_twice:
            self.anchor = seconds
            self.passes.pop(time.subject, None)
        elif above and self._turns(above[0], time.local):
            if time.is_assumed:
                raise self._stop(time)
            self.passes[time.subject] = time.local, not self.newest_first
        elif above:
            self.passes[time.subject] = time.local, above[1]
        else:
            is_second = self.opens_in_second if self.anchor is None else self.anchor > time.first
            if is_second is None:
                raise Undatable("its time came twice as summer time ended, and nothing tells which")
            self.passes[time.subject] = time.local, is_second
        if time.is_twice and self.passes[time.subject][1]:
            seconds = time.second
        if self.newest is None or seconds >= self.newest or seconds < self.newest - 86_400 * 400:
            self.newest, self.newest_checksum = seconds, time.checksum
        return seconds

    def _turns(self, above: float, local: float) -> bool:
        advance = above - local if self.newest_first else local - above
        return (
            advance < 0 or (advance < SLACK and self.step >= HOURLY) or not (advance or self.step)
        )

    def _direction(
        self, times: list[Time], steps: list[float], relation: Relation | None
    ) -> bool | None:
        """For rows that all lie in the repeated hour: whether the newest comes first."""
        if not relation or (relation is Relation.SAME and steps):  # it has grown at its end
            return False
        if steps and self.newest_checksum in (times[0].checksum, times[-1].checksum):
            return times[-1].checksum == self.newest_checksum
        telling = [step for step in steps if step != HOUR / 2]
        return 2 * sum(step < 0 for step in telling) > len(telling) if telling else None

    def _note_gap(self, gap: float, is_twice: bool) -> None:
        """From the last row to a single new one. One long gap is an outage, and not the step."""
        if gap >= (SLACK if is_twice and self.step else 1e-6):
            if not self.step or gap < self.step or abs(gap - self.last_gap) < SLACK:
                self.step = gap
            self.last_gap = gap

    def _is_second(self, run: list[Time], written: float, is_rewrite: bool) -> bool:
        """For a file within one pass, by the rows before it and by when it was written."""
        oldest, latest, newest = min(run), max(run), self.newest
        is_near = newest is not None and abs(newest - latest.first) < 2 * HOUR
        if latest.first - HOUR < written < latest.second - SLACK:
            return False
        just_written = abs(written - latest.second) <= SLACK + min(self.step, HOURLY) / 2
        if newest is not None and is_near:
            if newest > latest.first or (just_written and is_rewrite):
                return True
            if self.step >= HOURLY and latest.first - newest < SLACK:
                return not is_rewrite or all(t.checksum != self.newest_checksum for t in run)
            again = [time.checksum for time in run if time.first == newest]
            if again and self.newest_checksum not in (0, *again):
                if is_rewrite:  # so it may be an edit
                    raise self._stop(latest)
                return True
            if oldest.first - newest <= 1.5 * (self.step or HOUR):
                return False
        if just_written:
            return True
        raise self._stop(latest)

    def _stop(self, time: Time) -> Misread:
        face = f"{datetime.fromtimestamp(time.local, UTC):%Y-%m-%d %H:%M}"
        if time.is_assumed:
            return hour_comes_twice(face)
        return Misread(
            f"{face} comes twice as summer time ends, and nothing yet tells which this is. It "
            'waits for a later row, or for a `zone` such as "+01:00"'
        )


def hour_comes_twice(face: str) -> Misread:
    return Misread(
        f"the hour of {face} comes twice, as local time does when summer time ends. Set `zone`, "
        'such as "Europe/Berlin", or "UTC" if the times are'
    )


def may_repeat(local: float) -> bool:
    """Whether clocks repeat this hour in Europe, North America, Australasia, Chile or Egypt."""
    if 4 * HOUR <= local % 86_400 < 23 * HOUR:
        return False
    day = datetime.fromtimestamp(local + HOUR, UTC)  # at the hour's end, which is on a Sunday
    if day.month == 10 and day.day > 24:
        return day.weekday() == 6 or (day.weekday() == 4 and not day.hour)
    hours = {11: (1, 2), 4: (0, 3)}.get(day.month, ())
    return day.weekday() == 6 and day.day <= 8 and day.hour in hours
