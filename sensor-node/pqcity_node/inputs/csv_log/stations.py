"""Stops a pattern that takes in the files of several stations, which would share their series.

Names do not tell: st1.csv and st2.csv may as well be one logger's. But one logger writes its files
one after the other, so two files whose rows run side by side are two stations'.
"""

from bisect import bisect
from collections.abc import Iterable

from ...readings.table.reader import TimedRow
from ...readings.table.repeated_hour import Misread
from ...readings.table.rule import TableRule
from .progress import Progress

EDGE_ROWS = 6  # times that are kept from each end of a file
MIN_GAPS = 3  # between another file's rows; a file that fills one gap is a late part of the log


class StationCheck:
    def __init__(self, rule: TableRule, own: Progress, others: Iterable[bytes]) -> None:
        """`others` are the saved states of the pattern's other files."""
        self._rule, self._own = rule, own
        self._others = [Progress.decode(state) for state in others]

    def check(self, rows: list[TimedRow], clashes: int, starts_file: bool) -> None:
        """`clashes` counts rows whose time another row has, with other values. Raises `Misread`."""
        own = self._own
        times = sorted({*own.edges, *(row.seconds for row in rows if not row.time.is_twice)})
        others = [other.edges for other in self._others if self._shares_series(other)]
        meets = any(row.seconds in edges for edges in map(set, others) for row in rows)
        names_its_series = self._rule.device_paths or self._rule.key
        if (2 * clashes > len(rows) and (starts_file or meets)) or (
            rows and not names_its_series and any(_alternate(times, edges) for edges in others)
        ):
            raise Misread(
                "another file has other values for the same period, as another station's would. "
                "Give each station a source with a `path` of its own, or set `device` to a column "
                "that names it"
            )
        own.edges = times[:EDGE_ROWS] + times[EDGE_ROWS:][-EDGE_ROWS:]

    def _shares_series(self, other: Progress) -> bool:
        ours, theirs = (
            {column.series for column in header.columns(self._rule).values()} if header else set()
            for header in (self._own.table.header, other.table.header)
        )
        return not ours.isdisjoint(theirs)


def _alternate(times: list[float], edges: list[float]) -> bool:
    """Files that have a time in common are copies of one log, or else they clash."""
    if not set(edges).isdisjoint(times):
        return False
    gaps = {bisect(edges, time) for time in times} - {0, len(edges)}
    return len(gaps) >= MIN_GAPS
