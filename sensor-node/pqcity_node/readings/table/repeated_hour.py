"""Dates the rows of the hour that comes twice when summer time ends, by the rows around them.

Times are seconds. A `local` one is the clock's face, read as if it were UTC.
"""

from datetime import UTC, datetime
from enum import Enum, auto
from itertools import pairwise, takewhile
from statistics import median_low
from typing import NamedTuple

from msgspec import Struct

from ..unusable import Ambiguous

HOUR = 3600
HOURLY = 3000  # rows that are this far apart do not step back when the clock does
SLACK = 120  # between a logger's clock and the node's


class Misread(Ambiguous):
    """A stop which shows that the rows just above it are misread too."""


class Kinship(Enum):
    """What a file is to the rows that were read before it."""

    NEXT = auto()
    REWRITE = auto()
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
    """What the rows so far say of the next. The first four outlast a file."""

    newest_first: bool | None = None
    step: float = 0  # between rows; 0 if unknown
    newest: float | None = None
    newest_checksum: int = 0
    anchor: float | None = None  # the last row's time that comes only once
    opens_in_second: bool = False  # for a file that starts within the hour
    passes: dict[str, tuple[float, bool]] = {}  # each subject's last row in it: local, and second?

    def for_new_file(self) -> "Order":
        return Order(self.newest_first, self.step, self.newest, self.newest_checksum)

    def study(self, times: list[Time], at_start: bool) -> None:
        pairs = list(pairwise(times))
        steps = [b.local - a.local for a, b in pairs if not a.shares_its_hour(b)]
        if not any(steps) and self.newest_first is None:  # the shorter way round the hour
            turns = ((b.local - a.local) % HOUR for a, b in pairs)
            steps = [turn - HOUR * (turn > HOUR / 2) for turn in turns if turn != HOUR / 2]
            if at_start and times and times[-1].checksum == self.newest_checksum:
                steps = [times[-1].local - times[0].local]  # rows were put on top of it
        if (steps := list(filter(None, steps))) and (at_start or self.newest_first is None):
            self.newest_first = at_start and 2 * sum(step < 0 for step in steps) > len(steps)
        if steps:
            self.step = median_low(map(abs, steps))
        elif times and self.newest is not None and times[0].first > self.newest:
            self.step = times[0].first - self.newest if not self._is_within(times[0]) else self.step

    def open(self, times: list[Time], written: float, kinship: Kinship) -> None:
        """Settles which pass a file starts in. `written` is its time of modification."""
        run = list(takewhile(lambda time: time.is_twice, times))
        if not run:
            return
        if run[0].is_assumed:
            is_whole = len(run) == len(times) and kinship is not Kinship.SAME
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
        elif kinship is Kinship.SAME:
            self.opens_in_second = (self.newest or 0) >= run[0].second
        else:
            self.opens_in_second = self._is_second(run, written, kinship is Kinship.REWRITE)

    def place(self, time: Time) -> float:
        """Raises `Misread`, and then changes nothing."""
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
            self.passes[time.subject] = time.local, is_second
        if time.is_twice and self.passes[time.subject][1]:
            seconds = time.second
        if self.newest is None or seconds >= self.newest or seconds < self.newest - 86_400 * 400:
            self.newest, self.newest_checksum = seconds, time.checksum
        return seconds

    def _turns(self, above: float, local: float) -> bool:
        advance = above - local if self.newest_first else local - above
        return advance < 0 or (advance < 600 and self.step >= HOURLY) or not (advance or self.step)

    def _is_within(self, time: Time) -> bool:
        """Whether the newest row is in the same repeated hour."""
        return (
            bool(self.step) and time.is_twice and (self.newest or 0) // HOUR == time.first // HOUR
        )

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
            if self.step >= HOURLY and latest.first - newest < 600:
                return not is_rewrite or all(t.checksum != self.newest_checksum for t in run)
            again = [time.checksum for time in run if time.first == newest]
            if again and self.newest_checksum not in (0, *again):  # an edit, or an hour later
                raise self._stop(latest)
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
