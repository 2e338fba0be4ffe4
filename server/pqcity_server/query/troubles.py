"""What a trouble is, and the stored ones. The rules that find them are in `watch`."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from ..store import Database
from .kinds import KINDS, RANKS, REPORTED_RANK
from .words import one_line, shortened

Key = tuple[str, str, str | None, int | None]  # kind, subject, node and series
NAME_LENGTH = 120


_OF_SWAPS = "pair", "settings", "node.toml"


class Trouble(Struct, gc=False):
    """A row of the view `troubles`."""

    kind: str
    cause: str  # one line, whose figures may change while it lasts
    since: float
    subject: str = ""  # tells several of a kind apart
    node: str | None = None
    series_id: int | None = None
    alarm: int = 1  # 0 until it is worth a notice
    # Of a limit: the last reading beyond it.
    reading: int | None = None
    measured: float | None = None
    value: float | None = None
    ended: float | None = None
    outcome: str | None = None  # None if it only ceased to matter
    id: int = 0  # until it is stored
    # Read with it, and not stored.
    node_label: str | None = None
    source: str | None = None
    series: str | None = None
    name: str | None = None
    muted: int = 0  # 1 while a mute covers its node or series

    @property
    def key(self) -> Key:
        """Only one trouble with each key is open."""
        return self.kind, self.subject, self.node, self.series_id

    @property
    def about(self) -> str:
        return "series" if self.series_id else "node" if self.node else "server"

    @property
    def label(self) -> str:
        words = KINDS.get((self.about, self.kind))
        return words.label if words else self.kind

    @property
    def is_warning(self) -> bool:
        words = KINDS.get((self.about, self.kind))
        return bool(words and words.is_warning)

    @property
    def may_stop_a_swap(self) -> bool:
        """The server refuses the node's pair, or the node its settings or the fleet's default."""
        return self.about == "node" and self.kind in _OF_SWAPS

    @property
    def rank(self) -> int:
        """Lower for a graver kind."""
        return RANKS.get((self.about, self.kind), REPORTED_RANK)

    @property
    def usual_outcome(self) -> str:
        words = KINDS.get((self.about, self.kind))
        return words.outcome.format(self.subject) if words else f"This is over: {self.cause}"

    @property
    def whose(self) -> str:
        """For a line of text that stands alone."""
        if not self.node:
            return "The server"
        who = f"{self.node} ({self.node_label})" if self.node_label else self.node
        if self.series_id:
            place = f"series {self.series}" if self.series else f"source {self.source}"
            is_named = self.name and self.name != self.series
            what = f"{self.name} ({place})" if is_named else place.replace("s", "S", 1)
            who = f"{shortened(what, NAME_LENGTH)} of {who}"
        return one_line(who)


_SELECT = f"SELECT {', '.join(Trouble.__struct_fields__)} FROM troubles"


def select(db: Database, where: str, *values: object) -> list[Trouble]:
    return [Trouble(*row) for row in db.rows(f"{_SELECT} WHERE {where}", *values)]


def in_order(troubles: Iterable[Trouble]) -> list[Trouble]:
    """The gravest kind first, and of each kind the newest."""
    return sorted(troubles, key=lambda each: (each.rank, -each.since, -each.id))


def stored(db: Database, node: str | None = None) -> list[Trouble]:
    """Those that hold, or those of one node and its series. Outlets ask `watch.current`."""
    named = [node] if node else []
    return in_order(select(db, "ended IS NULL" + " AND node = ?" * len(named), *named))


def past(db: Database, most: int, node: str | None = None) -> list[Trouble]:
    """Those that are over, the latest to end first."""
    named = [node] if node else []
    where = "ended IS NOT NULL" + " AND node = ?" * len(named)
    latest = f"SELECT id FROM trouble WHERE {where} ORDER BY ended DESC LIMIT ?"
    found = by_id(db, [id for (id,) in db.rows(latest, *named, most)])
    return sorted(found.values(), key=lambda each: (each.ended, each.id), reverse=True)


def by_id(db: Database, ids: Sequence[int]) -> dict[int, Trouble]:
    found = (Trouble(*row) for row in db.among(f"{_SELECT} WHERE id IN {{}}", ids)[0])
    return {each.id: each for each in found}


def changed(db: Database, after: int, most: int) -> tuple[list[Trouble], int]:
    """Those that changed after that turn of the watcher, in order, and the turn of the last."""
    query = "SELECT id, turn FROM trouble WHERE turn > ? ORDER BY turn LIMIT ?"
    turns: dict[int, int] = dict(db.rows(query, after, most))
    found = sorted(by_id(db, list(turns)).values(), key=lambda each: turns[each.id])
    return found, max(turns.values(), default=after)


def last_turn_before(db: Database, time: float) -> int:
    """At which the last trouble ended that was over by then."""
    query = "SELECT turn FROM trouble WHERE ended < ? ORDER BY ended DESC LIMIT 1"
    return int(db.value(query, time) or 0)


def outage(db: Database) -> Trouble | None:
    """The trouble `stopped`, if the watcher shows no life."""
    return next(iter(by_id(db, [0]).values()), None)
