"""Which checkpoint covers a batch.

One row of `cover` says so for a whole range of sequences, so the batches' own rows are not written
again. `batch.checkpoint` says so for the others, and comes first. Neither is believed: whoever
proves a batch finds it among the signed checkpoint's members.
"""

from collections.abc import Sequence

from pqcity_core.protocol.checkpoint import Range

from .database import Database
from .values import CHECKPOINT

FEWEST = 8  # batches for which a row of `cover` is the smaller
_FOLLOWING = """SELECT first_sequence FROM cover WHERE node = ? AND epoch = ? AND last_sequence >= ?
    ORDER BY last_sequence LIMIT 1"""


def add(
    db: Database, checkpoint: int, node: int, span: Range, members: Sequence[int], held: int
) -> None:
    """`members` are the ids of the range's batches. The store has `held` batches in their places,
    which is more if a card from an old image used some again. An earlier checkpoint stays."""
    if held == len(members) >= FEWEST:
        following = db.value(_FOLLOWING, node, span.epoch, span.first)
        if following is None or following > span.last:
            db.insert(
                "cover", [(node, span.epoch, span.last, span.first, max(members), checkpoint)]
            )
            return
    update = f"UPDATE batch AS b SET checkpoint = ? WHERE {CHECKPOINT} IS NULL AND id IN {{}}"
    db.among(update, members, checkpoint)
