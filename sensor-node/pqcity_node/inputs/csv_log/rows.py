"""Splits a file into rows, and knows at which byte each ends."""

import codecs
import csv
import zlib
from collections import deque
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pqcity_core.errors import PqcityError

MAX_LINE_CHARACTERS = 100_000
MAX_ROW_LINES = 20  # a quoted cell may hold line breaks
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


class Position(NamedTuple):
    offset: int = 0
    checksum: int = 0  # CRC-32 of all before the offset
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


def read_lines(path: Path, encoding: str, start: Position) -> Iterator[Line]:
    """An undecodable byte comes as a surrogate, and an over-long line in pieces."""
    codec = codecs.lookup(encoding).name
    codec, (offset, checksum, number) = _WITHOUT_MARK.get(codec, codec), start
    with path.open("rb") as file:
        file.seek(offset)
        text = TextIOWrapper(file, codec, "surrogateescape", newline="")
        try:
            while line := text.readline(MAX_LINE_CHARACTERS):
                data = line.encode(codec, "surrogateescape")
                offset, checksum = offset + len(data), zlib.crc32(data, checksum)
                number += line.endswith("\n") or (line.endswith("\r") and line != "\r")
                yield Line(line, Position(offset, checksum, number))
        except UnicodeError:
            raise PqcityError(f"{path} is not {encoding} text. Set `encoding`.") from None


def split_rows(lines: Iterator[Line], delimiter: str) -> Iterator[Row]:
    """A line whose quote is never closed costs only itself."""
    ahead: deque[Line] = deque()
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


def holds(path: Path, start: Position, end: Position) -> bool:
    """Whether the file has the bytes that were read between the two positions."""
    checksum = start.checksum
    with path.open("rb") as file:
        file.seek(start.offset)
        while block := file.read(min(65_536, end.offset - file.tell())):
            checksum = zlib.crc32(block, checksum)
        return (file.tell(), checksum) == (end.offset, end.checksum)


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
