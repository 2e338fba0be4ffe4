"""The one text search, and a list that is ready for it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from typing import Generic, TypeVar

from ..config.selection import fold

T = TypeVar("T")
_DIGITS = re.compile("[0-9]+")


class Catalogue(Generic[T]):
    """An item is found by any part of its `words`, and by the whole of one of its `tags`."""

    def __init__(
        self,
        items: Iterable[T],
        words: Callable[[T], Iterable[str | None]],
        tags: Callable[[T], Iterable[str]] = lambda _: (),
    ) -> None:
        self.items = list(items)
        self._words = [fold(" ".join(filter(None, words(item)))) for item in self.items]
        self._tags = [tuple(set(tags(item))) for item in self.items]
        self.counts = Counter(tag for each in self._tags for tag in each)

    def only(self, test: Callable[[T], bool]) -> "Catalogue[T]":
        kept, part = [at for at, item in enumerate(self.items) if test(item)], copy(self)
        part.items, part._words = [self.items[at] for at in kept], [self._words[at] for at in kept]
        part._tags = [self._tags[at] for at in kept]
        part.counts = Counter(tag for each in part._tags for tag in each)
        return part

    def find(self, search: str = "", tag: str = "") -> list[T]:
        return [self.items[at] for at in self._matches(search) if not tag or tag in self._tags[at]]

    def count_tags(self, search: str) -> Counter[str]:
        if not search:
            return self.counts
        return Counter(tag for at in self._matches(search) for tag in self._tags[at])

    def _matches(self, search: str) -> Iterable[int]:
        """Those that have every word of `search`, in any order."""
        places: Iterable[int] = range(len(self.items))
        for word in set(fold(search).replace(",", " ").split()):
            places = [at for at in places if word in self._words[at]]
        return places


def alphabetical(text: str) -> str:
    """A key that puts pi-2 before pi-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), fold(text))
