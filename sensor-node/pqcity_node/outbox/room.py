"""What gives way when the outbox or the disk is full.

Receipted batches go first, then quarantined ones beyond a quarter of the cap. After that the policy
decides: "pause" takes nothing more, and "drop-oldest" drops the oldest of the backlog. Each reading
that is dropped without a receipt is counted as lost.
"""

import shutil

from ..capture import OutboxFull
from ..config import OutboxConfig
from .file import OutboxFile, State, total

RESERVE_BYTES = 8_000_000  # of the disk, so that receipts can still be noted and room freed
MB = 1_000_000


def make_room(file: OutboxFile, config: OutboxConfig) -> bool:
    """Whether anything had to go. Raises `OutboxFull` if not enough may."""
    spare = shutil.disk_usage(file.path.parent).free - RESERVE_BYTES
    cap = min(config.max_mb * MB, file.path.stat().st_size + spare)
    excess = file.used_bytes() - cap
    if excess <= 0:
        return False
    excess -= drop(file, State.KEPT, excess)
    for state in (State.OVERSIZE, State.REJECTED):
        excess -= drop(file, state, min(excess, total(file.db, "size", state) - cap / 4))
    if excess > 0 and config.when_full == "drop-oldest" and spare > -RESERVE_BYTES / 2:
        excess -= drop(file, State.PENDING, excess)
    if excess > 0:
        what = "outbox" if cap == config.max_mb * MB else "disk"
        raise OutboxFull(f"the {what} is full, so capture is paused")
    return True


def drop(file: OutboxFile, state: State, wanted: float) -> int:
    """Deletes the oldest batches in `state` until `wanted` bytes are freed, and says how many."""
    freed = readings = last = 0
    if wanted <= 0:
        return 0
    query = "SELECT sequence, size, readings FROM batch WHERE state = ? ORDER BY sequence"
    rows = file.db.execute(query, (state,))
    while freed < wanted and (row := rows.fetchone()):
        last, freed, readings = row[0], freed + row[1], readings + row[2]
    rows.close()
    file.db.execute("DELETE FROM batch WHERE state = ? AND sequence <= ?", (state, last))
    if readings and state is not State.KEPT:
        file.add_to_note("lost", readings)
    return freed
