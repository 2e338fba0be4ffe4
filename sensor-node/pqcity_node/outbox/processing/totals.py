"""Counters' latest totals, from which their increases are worked out.

An increase counts from the total before it in time. So a total that comes late, or is corrected,
also corrects the increase of the next.
"""

import sqlite3
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from pqcity_core.observation import interpret

from ...readings.processing import counters
from ...readings.processing.bodies import member, with_members
from ...readings.processing.counters import Total
from ...readings.reading import number

NEWEST, LAST_TO_ARRIVE = 100, 1_000  # of a series, which stay
GAP = 2  # times the longest recent wait between totals


class _Row(NamedTuple):
    id: int
    time: float
    body: bytes
    counted_from: float | None  # the time of the total that its increase was sent for


def increases(
    db: sqlite3.Connection,
    series: int,
    bodies: list[bytes],
    wraps_at: float | None,
    delivered: float,
) -> tuple[list[bytes], int]:
    """Observations that have an increase in place of a total. Each of `bodies` has a time and a
    number. A counter's first total gives none.

    With them comes how many are left out, since they span a gap that begins before the newest
    reading that another card `delivered`. That card may have reported the gap.
    """
    changed = dict(filter(None, (_store(db, series, one) for one in bodies)))
    affected: dict[int, _Row] = {}
    for id, time in changed.items():
        for row in _from(db, series, time, id):  # it, and the next
            if row.id == id or (row.counted_from or time) <= time:
                affected[row.id] = row
    found, left_out = [], 0
    for row in sorted(affected.values(), key=lambda row: (row.time, row.id)):
        earlier = _before(db, series, row)
        if earlier and earlier[-1].time < delivered and _follows_gap(earlier, row.time):
            left_out += 1
        elif earlier:
            update = "UPDATE total SET counted_from = ? WHERE id = ?"
            db.execute(update, (earlier[-1].time, row.id))
            amount, doubt = counters.increase(earlier, _total(row.time, row.body), wraps_at)
            marks = {"resultQuality": doubt} if doubt else {}
            result = None if amount is None else number(amount)
            found.append(with_members(row.body, result=result, **marks))
    (held,) = db.execute("SELECT count(*) FROM total WHERE series = ?", (series,)).fetchone()
    if held > LAST_TO_ARRIVE + 2 * NEWEST:
        _forget_oldest(db, series)
    return found, left_out


def recall(
    db: sqlite3.Connection,
    series: int,
    unchanged: list[bytes],
    corrected: set[bytes],
    no_data: float | None,
) -> None:
    """Puts back the `unchanged` neighbours of `corrected` totals, since they may be forgotten. A
    correction would then count from whichever total is held, however far before it."""
    in_order = sorted(
        (time, key, body)
        for body in {*unchanged, *corrected}
        for key, time, value, _ in [interpret(body)]
        if time is not None and value not in (None, no_data)
    )
    near = {
        neighbour
        for at, (_, _, body) in enumerate(in_order)
        if body in corrected
        for neighbour in range(max(0, at - counters.HISTORY), min(at + 2, len(in_order)))
    }
    insert = "INSERT OR IGNORE INTO total VALUES (NULL, ?, ?, ?, ?, ?)"
    for at in sorted(near):
        time, key, body = in_order[at]
        if body not in corrected:
            db.execute(insert, (series, key, time, body, in_order[max(0, at - 1)][0]))


def _follows_gap(earlier: list[Total], time: float) -> bool:
    waits = [b.time - a.time for a, b in pairwise(earlier)]
    return bool(waits) and time - earlier[-1].time > GAP * max(waits)


def _store(db: sqlite3.Connection, series: int, body: bytes) -> tuple[int, float] | None:
    """Its id and time, unless it is a repeat."""
    key, time, _, _ = interpret(body)
    rows = db.execute(
        "INSERT INTO total (series, key, time, body) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
        " SET time = excluded.time, body = excluded.body WHERE body != excluded.body"
        " RETURNING id, time",
        (series, key, time, body),
    ).fetchall()
    return rows[0] if rows else None


def _from(db: sqlite3.Connection, series: int, time: float, id: int) -> list[_Row]:
    query = (
        "SELECT id, time, body, counted_from FROM total"
        " WHERE series = ? AND (time, id) >= (?, ?) ORDER BY time, id LIMIT 2"
    )
    return [_Row(*row) for row in db.execute(query, (series, time, id))]


def _before(db: sqlite3.Connection, series: int, row: _Row) -> list[Total]:
    query = (
        "SELECT time, body FROM total WHERE series = ? AND (time, id) < (?, ?)"
        " ORDER BY time DESC, id DESC LIMIT ?"
    )
    rows = db.execute(query, (series, row.time, row.id, counters.HISTORY)).fetchall()
    return [_total(time, body) for time, body in reversed(rows)]


def _total(time: float, body: bytes) -> Total:
    """With all its digits, since a float cannot hold those of a 64-bit counter."""
    written = (member(body, "result") or b"").decode()
    is_bare = written[:1] in "-0123456789"
    return Total(time, Decimal(written if is_bare else repr(interpret(body).value)))


def _forget_oldest(db: sqlite3.Connection, series: int) -> None:
    own = "SELECT id FROM total WHERE series = ?1"
    db.execute(
        f"DELETE FROM total WHERE series = ?1 AND id NOT IN ({own} ORDER BY time DESC LIMIT ?2)"
        f" AND id NOT IN ({own} ORDER BY id DESC LIMIT ?3)",
        (series, NEWEST, LAST_TO_ARRIVE),
    )
