"""Notices that a growing table's times, which name no zone, are not in UTC.

Its newest row then lies a steady offset from the moment at which the file was written. A backfill
gains on the clock, and a late upload is late by no zone's offset.
"""

from msgspec import Struct

from .repeated_hour import HOUR, Misread

SIGHTINGS, SECONDS = 3, 2  # how often, and for how long at least, the offset must hold
TOLERANCE = 300  # for a logger's clock, and the time that it takes to write a row
LEAST_AHEAD, MOST_AHEAD = 1500, 14 * HOUR + TOLERANCE
_HOURS_BEHIND = (*range(1, 12), 2.5, 3.5, 9.5)


class ClockOffset(Struct, array_like=True):
    seconds: float = 0  # by which the rows are ahead
    since: float = 0
    sightings: int = 0
    is_steady: bool = False

    def note(self, newest_row: float, written: float, step: float) -> None:
        """For each new newest row. `step` is the time between rows."""
        offset, lasted = newest_row - written, written - self.since
        if not _may_be_a_zone(offset, step):
            self.sightings = 0
        elif self.sightings and abs(offset - self.seconds) <= min(1.5 + lasted / 5, 900):
            self.sightings += 1
            self.is_steady = self.sightings >= SIGHTINGS and lasted >= SECONDS
        else:
            self.seconds, self.since, self.sightings = offset, written, 1

    def check(self) -> None:
        if self.is_steady:
            hours, minutes = divmod(round(abs(self.seconds) / 60), 60)
            raise Misread(
                f"its rows keep coming {hours}:{minutes:02} hours "
                f"{'ahead of' if self.seconds > 0 else 'behind'} the node's clock, so they seem to "
                'be in local time. Set `zone`, such as "Europe/Berlin", or "UTC" if the times are'
            )


def _may_be_a_zone(offset: float, step: float) -> bool:
    if offset > 0:
        return LEAST_AHEAD <= offset <= MOST_AHEAD
    is_means = -offset <= step + TOLERANCE  # a mean is dated at the start of its period
    return not is_means and any(abs(offset + HOUR * hours) <= TOLERANCE for hours in _HOURS_BEHIND)
