"""The open troubles of some kinds, and what one look has changed about them."""

from collections.abc import Callable, Iterable

from ...store import Database
from ...store import troubles as table
from .. import troubles
from ..troubles import Key, Trouble


class Book:
    def __init__(self, db: Database, which: str) -> None:
        """`which` is a condition on the view `troubles`. No two books may share a trouble."""
        self.generation = table.generation(db)
        held = troubles.select(db, f"ended IS NULL AND id > 0 AND {which}")
        self.open = {each.key: each for each in held}
        self._changed: dict[int, Trouble] = {}  # by the object's identity, in order of change

    @property
    def has_changes(self) -> bool:
        return bool(self._changed)

    def hold(self, found: Trouble) -> None:
        """A trouble that is open already keeps its start, and stays an alarm if it was one."""
        held = self.open.setdefault(found.key, found)
        figures = found.cause, held.alarm or found.alarm, found.reading, found.measured, found.value
        if held is found or figures != (
            held.cause,
            held.alarm,
            held.reading,
            held.measured,
            held.value,
        ):
            held.cause, held.alarm, held.reading, held.measured, held.value = figures
            self._changed[id(held)] = held

    def move_start(self, key: Key, since: float) -> None:
        if (held := self.open.get(key)) and held.since != since:
            held.since = since
            self._changed[id(held)] = held

    def end(self, key: Key, when: float, outcome: str | None) -> None:
        if held := self.open.pop(key, None):
            held.ended, held.outcome = max(when, held.since), outcome
            self._changed[id(held)] = held

    def add_past(self, over: Trouble) -> None:
        """One that had ended before it was found."""
        self._changed[id(over)] = over

    def hold_only(
        self, found: Iterable[Trouble], now: float, is_moot: Callable[[Trouble], bool]
    ) -> None:
        """All others end. One that `is_moot` was not mended, so it gets no outcome."""
        holding = {each.key: each for each in found}
        for key, held in list(self.open.items()):
            if key not in holding:
                self.end(key, now, None if is_moot(held) else held.usual_outcome)
        for each in holding.values():
            self.hold(each)

    def save(self, db: Database) -> bool:
        """Inside a transaction. False if an erasure or a restore has come between."""
        if table.generation(db) != self.generation:
            return False
        if self._changed:
            table.write(db, list(self._changed.values()))
        return True
