"""What an audit can report.

The kinds of finding are these. `edited`: a column disagrees with the JSON, a batch with its signed
Merkle root, a name, unit or card with what was received, or a calibration or mark with
`server.toml` and the ledger. `added`: a row is in no signed batch, or has been erased. `removed`: a
position in a batch is empty, or an hour has fewer batches than were counted as they came.
`missing`: a checkpoint names a batch or a checkpoint that is not there, or the database is an older
copy. `hidden`: a reading is kept from the `readings` view, or a correction is undone. `forged`: a
signature, checkpoint or tag fails or is gone. A superseded reading whose current version has
expired is only a note.
"""

from typing import Literal, NamedTuple

What = Literal["edited", "added", "removed", "missing", "forged", "hidden"]


class Finding(NamedTuple):
    what: What
    node: str | None
    first: int | None  # with `last`, the ids in the `readings` view among which it lies
    last: int | None
    detail: str

    def __str__(self) -> str:
        span = f"id {self.first}" if self.first == self.last else f"ids {self.first}-{self.last}"
        where = [str(self.node)] * bool(self.node) + [span] * (self.first is not None)
        line = f"{self.what}: {', '.join(where)}: {self.detail}"
        return "".join(c if c.isprintable() else "?" for c in line)
