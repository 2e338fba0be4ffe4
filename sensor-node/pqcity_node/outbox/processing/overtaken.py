"""Gives up the totals and open windows that another card may have overtaken.

A card that enrols again learns only the time of each source's newest reading on the server, and an
old image how far its later life has reported. No increase may count from before that time.
Batches that are already queued cannot change, so such an increase in one of them is corrected.
Their windows keep their rank, below the other card's.
"""

import sqlite3

from pqcity_core.protocol.records import Kind, Record

from ...readings.processing.bodies import with_members

SPANS = "left out: another card reported part of this increase"


def give_up_overtaken(
    db: sqlite3.Connection, source: str, delivered: float, last_imaged_total: int | None = None
) -> tuple[list[Record], int]:
    """The corrections to send, and how many values are left out. Only an old image has a
    `last_imaged_total`, which is the id of the last that it held."""
    corrections, lost = list[Record](), 0
    query = "SELECT id, series FROM processed WHERE source = ?"
    for series, name in db.execute(query, (source,)).fetchall():
        query = "SELECT max(time) FROM total WHERE series = ?"
        (last_total,) = db.execute(query, (series,)).fetchone()
        if last_imaged_total is not None:
            if last_total is None:
                lost += _drop_imaged_values(db, series, delivered)
            if last_total is None or _has_read_again(db, series, delivered, last_imaged_total):
                continue
        left_out, until = _leave_out_open_windows(db, series, delivered, last_total is not None)
        lost += left_out
        if last_total is None:
            continue
        query = "SELECT time, body FROM total WHERE series = ?1 AND counted_from < ?2 AND time > ?2"
        for time, body in db.execute(query, (series, delivered)).fetchall():
            if _went_into_a_window(db, series, time):
                lost += _take_back(db, series, time, delivered)
            else:
                body = with_members(body, result=None, resultQuality=SPANS)
                corrections.append(Record(Kind.READING, f"{name}/increase", body))
                lost += 1
        db.execute("DELETE FROM total WHERE series = ? AND time < ?", (series, until))
        lost += last_total < until  # the next total gives no increase
        db.execute(  # so that no late value sends an overtaken increase again
            "DELETE FROM sample WHERE window IN"
            " (SELECT id FROM window WHERE series = ? AND since <= ? AND due IS NULL)",
            (series, delivered),
        )
    return corrections, lost


def _drop_imaged_values(db: sqlite3.Connection, series: int, delivered: float) -> int:
    """An old image shares with its later life the values that it dated itself. Those with a key
    may be read again, and so stay: their window is left out only if it is still short when due."""
    unsent = "SELECT id FROM window WHERE series = ?1 AND since <= ?2 AND due IS NOT NULL"
    place = series, delivered
    dropped = db.execute(
        f"DELETE FROM sample WHERE window IN ({unsent}) AND key IS NULL AND time <= ?2", place
    ).rowcount
    db.execute(
        f"UPDATE window SET due = NULL WHERE id IN ({unsent})"
        " AND NOT EXISTS (SELECT 1 FROM sample WHERE sample.window = window.id)",
        place,
    )
    return dropped


def _has_read_again(db: sqlite3.Connection, series: int, delivered: float, after_id: int) -> bool:
    """Then the source keeps its totals, as a file does, and both lives get the same increases."""
    query = "SELECT 1 FROM total WHERE series = ? AND id > ? AND time <= ?"
    return bool(db.execute(query, (series, after_id, delivered)).fetchone())


def _leave_out_open_windows(
    db: sqlite3.Connection, series: int, delivered: float, is_counter: bool
) -> tuple[int, float]:
    """How many values they held, and the time until which the other card has reported.

    Values that this card dated itself are its own, and stay. Increases in the other card's last
    window are not, since both cards read one meter.
    """
    lost, reported_until = 0, delivered
    for window, until, unsent, keyed in db.execute(
        "SELECT w.id, until, count(*) - w.count, count(key)"
        " FROM window w JOIN sample s ON s.window = w.id"
        " WHERE w.series = ? AND since <= ? AND due IS NOT NULL GROUP BY w.id",
        (series, delivered),
    ).fetchall():
        if keyed or (is_counter and until > delivered):
            db.execute("UPDATE window SET due = NULL WHERE id = ?", (window,))
            lost, reported_until = lost + max(1, unsent), max(reported_until, until)
    return lost, reported_until


def _went_into_a_window(db: sqlite3.Connection, series: int, time: float) -> bool:
    """A counter whose `window` was taken away still has its earlier windows."""
    query = (
        "SELECT 1 FROM window w JOIN sample s ON s.window = w.id WHERE w.series = ? AND time = ?"
    )
    return bool(db.execute(query, (series, time)).fetchone())


def _take_back(db: sqlite3.Connection, series: int, time: float, delivered: float) -> int:
    """Removes the increase at `time` from a window that the other card has not sent."""
    removed = db.execute(
        "DELETE FROM sample WHERE time = ? AND window IN"
        " (SELECT id FROM window WHERE series = ? AND since > ?) RETURNING window",
        (time, series, delivered),
    ).fetchall()
    db.executemany("UPDATE window SET due = coalesce(due, 0) WHERE id = ?", removed)
    db.executemany(
        "DELETE FROM window WHERE id = ?1 AND count = 0"
        " AND NOT EXISTS (SELECT 1 FROM sample WHERE window = ?1)",
        removed,
    )
    return len(removed)
