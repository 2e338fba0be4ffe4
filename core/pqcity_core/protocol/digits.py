"""Codes a text as the differences between its numbers and those of an earlier text.

One reading mostly differs from the last in a few digits. That takes about 12 bytes here, where
zstd with the earlier reading as its dictionary takes 48.
"""

import re
from collections.abc import Sequence

MAX_NUMBERS = 62  # one bit of the mask for each
SHARED_DIGITS = 4  # equal runs of this length or more are one number, as an id in its links is
_RUN = re.compile(rb"([0-9]{1,15})")


class Template:
    """A number is its digits after a leading 1, which keeps its zeros and its length."""

    def __init__(self, text: bytes) -> None:
        self.parts = _RUN.split(text)  # the runs of digits are at the odd places
        places: dict[object, list[int]] = {}
        for place in range(1, len(self.parts), 2):
            run = self.parts[place]
            places.setdefault(run if len(run) >= SHARED_DIGITS else place, []).append(place)
        numbers = [(int(b"1" + self.parts[each[0]]), each) for each in places.values()]
        self.numbers = [(1 << n, *number) for n, number in enumerate(numbers[:MAX_NUMBERS])]

    def differences(self, text: bytes) -> list[int] | None:
        """A mask of the numbers that differ, then by how much. None if anything else differs."""
        parts, coded = _RUN.split(text), [0]
        if len(parts) != len(self.parts):
            return None
        for bit, number, places in self.numbers:
            if difference := int(b"1" + parts[places[0]]) - number:
                coded[0] |= bit
                coded.append(difference)
        return coded if self.apply(coded[0], coded[1:]) == text else None

    def apply(self, mask: int, differences: Sequence[int]) -> bytes:
        """Raises `ValueError` unless there is one difference for each bit of the mask."""
        parts = self.parts.copy()
        changed = [number for number in self.numbers if number[0] & mask]
        for (_, number, places), difference in zip(changed, differences, strict=True):
            digits = (b"%d" % (number + difference))[1:]
            for place in places:
                parts[place] = digits
        return b"".join(parts)
