"""Lets the parts of a rewritten file overlap by one reading of each series.

A corrected total changes two increases, which the outbox works out from the totals on both sides
of it. It may have forgotten those, so it needs them even where the file is divided between them.
"""

from msgspec import structs

from ...readings.items import Item, Retaken, Withheld


class Overlap:
    def __init__(self) -> None:
        self._last: dict[str, tuple[Item, bool]] = {}  # by series, with whether it was edited

    def join(self, items: list[Item], was_same: list[bool | None]) -> list[Item]:
        """A part's readings, after those that came last before them."""
        carried, own, last = list[Item](), list[Item](), dict[str, tuple[Item, bool]]()
        for item, is_same in zip(items, was_same, strict=True):
            series = item.record.series
            before, was_edited = self._last.pop(series, (None, False))
            carried += [before] if before else []
            is_retaken = was_edited and not isinstance(item, Withheld)
            own.append(Retaken(*structs.astuple(item)) if is_retaken else item)
            last[series] = item, is_same is False
        self._last |= last
        return carried + own
