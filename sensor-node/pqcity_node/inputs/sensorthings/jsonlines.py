"""Reads JSON Lines so that a torn line, as a power cut or a busy writer leaves, costs no other."""

import codecs
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise

from ...readings.items import Item
from ...readings.jsontext import WINDOW, Malformed, Span, documents
from .entities import Reader

LINES_TO_JUDGE = 1000
MAX_RESTARTS = 50  # places in a torn line where a whole one may begin
# A stretch that cannot be read is split at each in turn. The first keeps an indented value whole.
_SEPARATORS = (b"\n{", b"\n")


def is_json_lines(text: Span) -> bool:
    """Whether an early line is a whole object that no array or key leads up to."""
    lines = filter(None, map(bytes.rstrip, text.read(text.start, WINDOW).split(b"\n")))
    for before, line in pairwise([b"", *islice(lines, LINES_TO_JUDGE)]):
        if line[:1] + line[-1:] == b"{}" and not before.endswith((b"[", b",", b":")):
            with suppress(Malformed):
                return bool(list(documents(Span.of(line))))
    return False


def check_utf8(text: Span) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for at in range(text.start, text.end, WINDOW):
            decoder.decode(text.read(at, WINDOW))
    except UnicodeError:
        raise Malformed("it is not UTF-8 text") from None


class Lines:
    """One pass over a file. `reader` must be strict."""

    def __init__(self, reader: Reader) -> None:
        self.torn = 0
        self.first_tear: Malformed | None = None
        self.unfinished = False  # the last of the torn lines has no end yet
        # Where a later pass may go on, and the tears before there. What is unreadable at the end
        # may yet be completed.
        self.end = self.torn_before_end = 0
        self._reader = reader

    def read(self, text: Span) -> Iterator[Item]:
        self.end, self.torn_before_end = text.start, self.torn
        for stretch in _split(text, _SEPARATORS[0], at_least=WINDOW // 2):
            yield from self._read(stretch, _SEPARATORS)

    def _read(self, text: Span, separators: tuple[bytes, ...]) -> Iterable[Item]:
        try:
            items = self._whole(text)
        except Malformed as error:
            if separators:
                parts = _split(text, separators[0])
                return (item for part in parts for item in self._read(part, separators[1:]))
            self.torn += 1
            self.first_tear = self.first_tear or Malformed(str(error), text.start)
            self.unfinished = text.read(text.end - 1, 1) != b"\n"
            items = [] if self.unfinished else self._after_tear(text)
        if items or self.torn == self.torn_before_end:
            self.end, self.torn_before_end = text.end, self.torn
        return items

    def _whole(self, text: Span) -> Iterable[Item]:
        """All of the text's observations, or `Malformed` before any."""
        check_utf8(text)
        if len(text) <= WINDOW:
            return list(self._reader.read(documents(text)))
        deque(self._reader.read(documents(text)), maxlen=0)
        return self._reader.read(documents(text))

    def _after_tear(self, line: Span) -> list[Item]:
        """A writer that starts again appends its next record to the torn one."""
        start = max(line.start + 1, line.end - WINDOW)
        for brace in islice(re.finditer(b"{", line.read(start, WINDOW)), MAX_RESTARTS):
            with suppress(Malformed):
                items = list(self._whole(Span(line.file, start + brace.start(), line.end)))
                return [item for item in items if item.time is not None]
        return []


def _split(text: Span, separator: bytes, at_least: int = 0) -> Iterator[Span]:
    """Cuts after the line break that each separator begins with."""
    start = text.start
    while start < text.end:
        end = _find(text, separator, start + at_least)
        yield Span(text.file, start, end)
        start = end


def _find(text: Span, separator: bytes, at: int, block: int = 4096) -> int:
    for start in range(at, text.end, block):
        if (found := text.read(start, block + len(separator)).find(separator)) >= 0:
            return start + found + 1
    return text.end
