"""Text from nodes, on its way into the views."""

MAX_TEXT = 2000  # characters of a name or an error


def storable(text: str | None) -> str | None:
    """PostgreSQL's text cannot hold a NUL."""
    return text and text[:MAX_TEXT].replace("\0", "\ufffd")
