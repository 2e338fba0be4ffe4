"""Input that gives no reading, with the reason."""

EXCERPT_CHARACTERS = 200


class Unusable(Exception):
    """A message, a row or a sensor's answer yields no reading."""

    def __init__(self, reason: str, content: bytes | str = "", count: int = 1) -> None:
        super().__init__(reason)
        excerpt = content[:EXCERPT_CHARACTERS]
        if isinstance(excerpt, str):
            excerpt = excerpt.encode(errors="replace")
        self.excerpt, self.count = excerpt.decode(errors="replace").strip(), count

    def at(self, place: str) -> "Unusable":
        return Unusable(f"{place[:EXCERPT_CHARACTERS]}: {self}", self.excerpt, self.count)
