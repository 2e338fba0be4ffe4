"""Writes the table of troubles, and removes from it what retention or an erasure takes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .database import Database, Row

_FIXED = ("id", "kind", "subject", "node", "series_id")
_CHANGING = ("since", "cause", "alarm", "reading", "measured", "value", "ended", "outcome")
_INTO = f"trouble ({', '.join(_FIXED + _CHANGING)}, turn, last_batch)"
_UPDATE = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in (*_CHANGING, "turn", "last_batch")
)


class Generation(NamedTuple):
    """Changes with each restore and each erasure, after which what was read before is void."""

    store: str | None
    erasures: str | None


def generation(db: Database) -> Generation:
    return Generation(db.setting("store"), db.setting("erasures"))


def write(db: Database, troubles: Sequence[Any]) -> None:
    """Inside a transaction. Each has the table's columns as attributes; a new one has the id 0.

    Writers queue for the watcher's row, so turns are committed in their order.
    """
    last = db.value("UPDATE watcher SET turn = turn + ? RETURNING turn", len(troubles))
    new = [each for each in troubles if not each.id]
    ids = iter(db.reserve_ids("trouble", len(new)))
    batch, rows = db.value("SELECT coalesce(max(id), 0) FROM batch"), list[Row]()
    for turn, each in enumerate(troubles, last - len(troubles) + 1):
        columns = (getattr(each, column) for column in _FIXED[1:] + _CHANGING)
        rows.append((each.id or next(ids), *columns, turn, batch))
    db.insert(_INTO, rows, _UPDATE)


def expire(db: Database, horizon: int) -> None:
    """As the batches below `horizon` go, so do the troubles that ended before the last of them."""
    db.change("DELETE FROM trouble WHERE ended IS NOT NULL AND last_batch < ?", horizon - 1)


def erase(db: Database, source: int, series_ids: Collection[int]) -> None:
    """Inside the transaction that counts an erasure. The watcher finds again what still holds.

    All troubles of these series go, and the node's source errors, which may quote a reading.
    """
    node = db.value(
        "SELECT n.name FROM source o JOIN node n ON n.id = o.node WHERE o.id = ?", source
    )
    db.among("DELETE FROM trouble WHERE node = ? AND series_id IN {}", list(series_ids), node)
    db.change("DELETE FROM trouble WHERE node = ? AND kind = 'source' AND ended IS NOT NULL", node)
