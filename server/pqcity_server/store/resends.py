"""Readings to forward again, since a target may have had other values, or passed them over."""

from collections.abc import Iterable
from typing import NamedTuple

from pqcity_core.overlay import FAR

from .cursors import TALLY, newest, tallied
from .database import Database

_READINGS = "FROM reading WHERE state = 1 AND series_id = ? AND time >= ? AND time < ?"


class Resend(NamedTuple):
    """The next readings for one target, in order of time."""

    id: int
    target: str
    series_id: int
    turn: int  # of the series' overlay
    readings: dict[int, float]  # the time of each, by its id


def add(db: Database, series: int, turn: int, spans: Iterable[tuple[float, float]]) -> None:
    """Inside the transaction that changes the series' overlay over these spans."""
    for since, until in spans:
        db.change(
            "INSERT INTO resend (target, series_id, turn, since, after, until, last_reading)"
            " SELECT name, ?, ?, ?, 0, ?, ? FROM forward"
            f" WHERE EXISTS (SELECT 1 {_READINGS})",
            series,
            turn,
            since,
            until,
            newest(db),
            series,
            since,
            until,
        )


def add_if_nameless(db: Database, series: int) -> None:
    """As a series gets its name after a reset of ids. Until then nothing said whose readings
    these were, so a target that chooses by id has passed them over."""
    if db.row("SELECT 1 FROM series_info WHERE id = ? AND name IS NULL", series):
        add(db, series, 0, [(-FAR, FAR)])


def due(db: Database, target: str, position: int, rows: int) -> Resend | None:
    """Only once the feed has brought the target all that came before the change. A target
    with `history = false` gets none of the readings from before it began."""
    query = (
        "SELECT id, series_id, turn, since, after, until, last_reading FROM resend"
        " WHERE target = ? AND last_reading <= ? ORDER BY id LIMIT 1"
    )
    while row := db.row(query, target, position):
        id, series, turn, since, after, until, last = row
        began = db.value("SELECT first_position FROM forward WHERE name = ?", target)
        if found := db.rows(
            f"SELECT id, time {_READINGS} AND (time > ? OR id + 0 > ?)"
            f" AND id + 0 > ? AND id + 0 <= ? ORDER BY time, id LIMIT {rows}",
            series,
            since,
            until,
            since,
            after,
            began,
            last,
        ):
            return Resend(id, target, series, turn, dict(found))
        drop(db, id)
    return None


def drop(db: Database, id: int) -> None:
    db.change("DELETE FROM resend WHERE id = ?", id)


def advance(db: Database, resend: Resend, through: int, sent: int, refusals: list[str]) -> None:
    """`through` is the id of the last of its readings that the target has answered for."""
    update = "UPDATE resend SET since = ?, after = ? WHERE id = ?"
    db.change(update, resend.readings[through], through, resend.id)
    db.change(f"UPDATE forward SET {TALLY} WHERE name = ?", *tallied(sent, refusals), resend.target)
