"""Finds batches by their time of receipt. A row for each minute takes the place of an index."""

import os

from .database import Database

MINUTE = 60
_WIDEN = """ON CONFLICT (minute, worker) DO UPDATE SET
    first_batch = CASE WHEN excluded.first_batch < arrival.first_batch
        THEN excluded.first_batch ELSE arrival.first_batch END,
    last_batch = CASE WHEN excluded.last_batch > arrival.last_batch
        THEN excluded.last_batch ELSE arrival.last_batch END"""


def note(db: Database, time: float, first_batch: int, last_batch: int) -> None:
    row = int(time // MINUTE) * MINUTE, os.getpid(), first_batch, last_batch
    db.insert("arrival", [row], _WIDEN)


def between(since: str | float, until: str | float) -> str:
    """A condition on `batch`: received from `since` on and before `until`. Each is a finite number,
    or SQL of our own."""
    minutes = f"FROM arrival WHERE minute > {since} - {MINUTE} AND minute < {until}"
    return (
        f"batch.id BETWEEN (SELECT min(first_batch) {minutes})"
        f" AND (SELECT max(last_batch) {minutes})"
        f" AND batch.time >= {since} AND batch.time < {until}"
    )
