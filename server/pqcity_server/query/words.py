"""Figures as the listings and the lines of cause write them."""

_SPANS = (("day", 86400), ("hour", 3600), ("minute", 60))


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def span(seconds: float) -> str:
    seconds = min(abs(seconds), 1e12)
    unit, length = next((each for each in _SPANS if seconds >= 2 * each[1]), ("second", 1))
    return count(int(seconds // length), unit)


def size(bytes: float) -> str:
    return f"{bytes / 1e9:,.1f} GB" if bytes >= 1e9 else f"{bytes / 1e6:,.1f} MB"


def one_line(text: str) -> str:
    """Text from a node may hold line breaks, and codes that steer a terminal."""
    return text if text.isprintable() else "".join(filter(str.isprintable, " ".join(text.split())))


def shortened(text: str, most: int) -> str:
    """Leaves out the middle, since an error ends with its cause."""
    if len(text) <= most:
        return text
    half = (most - 3) // 2
    end = text[-half:]
    return f"{text[:half]} … {end[end.find(' ', 0, 20) + 1 :]}"
