"""What an audit can report."""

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
