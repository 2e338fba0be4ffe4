"""Splits bytes into rows, and knows at which byte each ends."""

import codecs
import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import islice
from typing import IO, NamedTuple

from ..unusable import Ambiguous

MAX_LINE_CHARACTERS = 100_000
MAX_ROW_LINES = 20  # a quoted cell may hold line breaks
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


class Position(NamedTuple):
    offset: int = 0
    line: int = 0


class Line(NamedTuple):
    text: str
    end: Position


class Row(NamedTuple):
    cells: list[str]  # empty if its quotes are torn
    text: str
    end: Position

    @property
    def ended(self) -> bool:
        return self.text.endswith(("\n", "\r"))

    @property
    def is_blank(self) -> bool:
        return not any(self.cells) if self.cells else not self.text.strip()

    @property
    def is_comment(self) -> bool:
        return self.text.startswith(("#", '"# '))


def read_lines(stream: IO[bytes], encoding: str, start: Position) -> Iterator[Line]:
    """An undecodable byte comes as a surrogate, and an over-long line in pieces."""
    codec = codecs.lookup(encoding).name
    codec, (offset, number) = _WITHOUT_MARK.get(codec, codec), start
    stream.seek(offset)
    with TextIOWrapper(stream, codec, "surrogateescape", newline="") as text:
        try:
            while line := text.readline(MAX_LINE_CHARACTERS):
                offset += len(line.encode(codec, "surrogateescape"))
                number += line.endswith("\n") or (line.endswith("\r") and line != "\r")
                yield Line(line, Position(offset, number))
        except UnicodeError:
            raise Ambiguous(f"it is not {encoding} text. Set `encoding`") from None


def split_rows(source: Iterable[Line], delimiter: str) -> Iterator[Row]:
    """A line whose quote is never closed costs only itself."""
    lines, ahead = iter(source), deque[Line]()
    while first := ahead.popleft() if ahead else next(lines, None):
        text = _without_zeros(first.text, delimiter).removeprefix("\ufeff")
        cells = _cells(text, delimiter)
        if cells is None and text.count('"') % 2:
            ahead.extend(islice(lines, MAX_ROW_LINES - len(ahead)))
            closing = next((n for n, line in enumerate(ahead, 1) if line.text.count('"') % 2), 0)
            whole = text + "".join(line.text for line in islice(ahead, closing))
            if closing and (cells := _cells(whole, delimiter)) is not None:
                text, first = whole, [ahead.popleft() for _ in range(closing)][-1]
        yield Row(cells or [], text, first.end)


def is_text(text: str) -> bool:
    return not re.search("[\0\ud800-\udfff]", text)


def is_number(cell: str) -> bool:
    return not cell.strip("-+.,0123456789") and cell[-1:].isdigit()


def cell_at(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _without_zeros(text: str, delimiter: str) -> str:
    """A power cut leaves zeros between a torn line and the next. Exports pad cells with them."""
    after = text.rpartition("\0\0")[2]
    starts_a_row = after.strip() and not after.startswith((delimiter, '"' + delimiter))
    return (after if starts_a_row else text).replace("\0", "")


def _cells(text: str, delimiter: str) -> list[str] | None:
    try:
        reader = csv.reader(
            [text.strip(" \r\n")], delimiter=delimiter, skipinitialspace=True, strict=True
        )
        return [cell.strip() for cell in next(reader)]
    except csv.Error:
        return None
