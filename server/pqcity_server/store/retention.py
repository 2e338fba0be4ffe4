"""Removes what has aged out, a little at a time so that ingest goes on.

Batches go whole and oldest first. So every batch that remains still has its root, and the
checkpoint that proves it, which came later. Its root stays, so that it is never stored again.
"""

from pqcity_core.protocol.limits import CHANNEL_SECONDS

from ..db import Database, marks
from .records import IDS_A_FRAME

FRAMES_A_STEP = 500
RECORDS_A_STEP = 20_000


def prune(db: Database, now: float, days: float | None) -> None:
    stale = now - CHANNEL_SECONDS
    if db.row("SELECT 1 FROM channel WHERE opened < ? LIMIT 1", stale):
        db.change("DELETE FROM channel WHERE opened < ?", stale)
    if days is None:
        return
    horizon, frames, records = now - days * 86400, [], 0
    query = "SELECT id, records, time FROM frame ORDER BY id LIMIT ?"
    for frame, count, time in db.rows(query, FRAMES_A_STEP):
        if time >= horizon or records > RECORDS_A_STEP:
            break
        frames.append(frame)
        records += count
    if not frames:
        return
    with db.transaction():
        # With the nodes locked, no worker is in the middle of comparing versions.
        owners = f"SELECT node FROM frame WHERE id IN {marks(frames)}"
        db.rows(f"SELECT id FROM node WHERE id IN ({owners}) ORDER BY id {db.for_update}", *frames)
        end = frames[-1] + 1
        for table, column in (("reading", "id"), ("record", "id"), ("correction", "reading")):
            db.change(f"DELETE FROM {table} WHERE {column} < ?", end * IDS_A_FRAME)
        db.change("DELETE FROM seal WHERE frame < ?", end)
        gone = "SELECT node, root FROM frame WHERE id < ?"
        db.change(f"INSERT INTO pruned {gone} ON CONFLICT DO NOTHING", end)
        db.change("DELETE FROM frame WHERE id < ?", end)
        db.set("pruned_before", str(end))
