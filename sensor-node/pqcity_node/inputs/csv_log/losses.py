"""What one pass over a CSV file finds lost. Each loss counts once, however often it is read."""

import zlib

from ...readings.table.repeated_hour import HOUR
from ...readings.unusable import Unusable
from .progress import BAD_ROWS_KEPT, Progress


class Losses:
    def __init__(self, progress: Progress, rewritten: Progress | None) -> None:
        """`rewritten` is how the file stood before, if it was."""
        self.first_bad: Unusable | None = None  # even if it was counted before
        self._progress, self._before = progress, rewritten
        self._count, self._latest = 0, Unusable("")

    def note_bad(self, case: Unusable, was_read: bool) -> None:
        progress, before = self._progress, self._before
        checksum = zlib.crc32(case.excerpt.encode())
        progress.bad_rows = [*progress.bad_rows, checksum][-BAD_ROWS_KEPT:]
        progress.bad_count += 1
        if was_read:
            return
        self.first_bad = self.first_bad or case
        forgotten = before.bad_count - BAD_ROWS_KEPT if before else 0
        if not (before and checksum in before.bad_rows) and progress.bad_count > forgotten:
            self._count, self._latest = self._count + 1, case

    def note_gap(self, name: str) -> None:
        """For a file of several rows that is replaced, with no copy left, by a later one."""
        before, span = self._before, self._progress.span
        if not (before and before.span and span):
            return
        step, gap = before.table.order.step, span.earliest - before.span.latest
        is_spring = abs(gap - step - HOUR) < step / 2
        if 0 < step <= before.span.latest - before.span.earliest and gap > 2.5 * step:
            reason = f"it was replaced, and no row of the {gap / 60:,.0f} minutes between is left"
            if not is_spring:
                self._count, self._latest = self._count + 1, Unusable(reason).at(name)

    def take(self) -> list[Unusable]:
        """Those that have not been taken, as one."""
        count, self._count = self._count, 0
        return [Unusable(str(self._latest), self._latest.excerpt, count)] if count else []
