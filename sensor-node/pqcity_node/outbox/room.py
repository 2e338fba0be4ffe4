"""What gives way when the outbox or the disk is full.

The keys of captured records never take more than a third of the cap. Receipted batches go first,
then quarantined ones beyond a quarter of the cap. After that the policy decides: "pause" takes
nothing more, and "drop-oldest" drops the oldest readings of the backlog. Each reading that is
dropped without a receipt is counted as lost. The cap never pauses an outbox with no backlog, since
no receipt would come to free any room.
"""

import shutil

from pqcity_core.protocol.records import Kind

from . import seen
from .file import OutboxFile, State, total
from .packing import Packer
from .settings import OutboxConfig

RESERVE_BYTES = 8_000_000  # of the disk, so that receipts can still be noted and room freed
MB = 1_000_000
EMPTY_BYTES = 90_000  # the tables alone; a smaller cap holds nothing
KEYS_SHARE, QUARANTINE_SHARE, UNPROVED_SHARE = 1 / 3, 1 / 4, 1 / 4  # of the cap
_OLDEST_WAITING = (
    "SELECT sequence, source, size, readings, records FROM batch"
    f" WHERE state = {State.PENDING:d} AND readings > 0 AND sequence > ? ORDER BY sequence LIMIT 1"
)


def make_room(file: OutboxFile, config: OutboxConfig, packer: Packer) -> str | None:
    """Says why capture must pause, if not enough may go."""
    limit, spare = config.max_mb * MB, shutil.disk_usage(file.path.parent).free - RESERVE_BYTES
    cap = min(limit, file.path.stat().st_size + spare)
    seen.trim(file.db, KEYS_SHARE * min(limit, max(cap, RESERVE_BYTES)))
    excess = file.used_bytes() - cap
    if excess <= 0:
        return None
    file.generation += 1
    excess -= drop(file, State.KEPT, excess)
    for state in (State.OVERSIZE, State.REJECTED):
        surplus = total(file.db, "size", state) - QUARANTINE_SHARE * cap
        excess -= drop(file, state, min(excess, surplus))
    if config.when_full == "drop-oldest" and spare > -RESERVE_BYTES / 2:
        excess -= _drop_waiting_readings(file, excess, packer)
    if excess > 0 and cap < limit:
        return "the disk is full, so capture is paused"
    if excess > 0 and (limit < EMPTY_BYTES or file.db.execute(_OLDEST_WAITING, (0,)).fetchone()):
        return "the outbox is full, so capture is paused"
    return None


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
        file.count_lost(readings, "a full outbox dropped them from its quarantine")
    return freed


def _drop_waiting_readings(file: OutboxFile, wanted: float, packer: Packer) -> int:
    """Other records, such as series' names and checkpoints, would never come again, so they stay.

    They keep their batch's sequence, by which the server tells the latest name of a series.
    """
    freed = sequence = 0
    while freed < wanted and (row := file.db.execute(_OLDEST_WAITING, (sequence,)).fetchone()):
        sequence, source, size, readings, packed = row
        if others := [r for r in packer.unpack(packed) or [] if r.kind != Kind.READING]:
            packed, left = packer.pack(source, others)
            update = "UPDATE batch SET readings = 0, size = ?, records = ? WHERE sequence = ?"
            file.db.execute(update, (left, packed, sequence))
            size -= left
        else:
            file.db.execute("DELETE FROM batch WHERE sequence = ?", (sequence,))
        file.count_lost(readings, "a full outbox dropped its oldest; raise outbox.max_mb")
        freed += size
    return freed
