"""Input that gives no reading, with the reason."""

from .redaction import redact

EXCERPT_CHARACTERS = 200
REDACTED_CHARACTERS = 2_000  # a password that the excerpt cuts short is still seen whole


class Unusable(Exception):
    """A message, a row or a sensor's answer yields no reading. It holds no password."""

    def __init__(self, reason: str, content: bytes | str = "", count: int = 1) -> None:
        super().__init__(redact(reason))
        self.excerpt, self.count = _excerpt(content), count

    def at(self, place: str) -> "Unusable":
        return Unusable(f"{_excerpt(place)}: {self}", self.excerpt, self.count)


class Ambiguous(Exception):
    """A number or a date can be read in two ways. The message says which key settles it."""


def _excerpt(content: bytes | str) -> str:
    start = content[:REDACTED_CHARACTERS]
    if isinstance(start, str):
        start = start.encode(errors="replace")
    return redact(start.decode(errors="replace"))[:EXCERPT_CHARACTERS].strip() if start else ""
