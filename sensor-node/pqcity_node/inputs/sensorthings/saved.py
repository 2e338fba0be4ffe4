"""The observations in one file, and how far a pass over them has come."""

import codecs
import hashlib
import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from pqcity_core.errors import PqcityError

from ...readings.items import Item
from ...readings.jsontext import WINDOW, Malformed, Span, documents
from ..base.files.snapshot import Snapshot
from .entities import Reader
from .jsonlines import Lines, check_utf8, is_json_lines


class SavedFile:
    """The file as it was when it was opened. Passes may overlap."""

    def __init__(self, path: Path, text: Span, wanted: Collection[str], in_place: bool) -> None:
        """`in_place` says that the text's offsets are the file's."""
        self.path, self.text, self.wanted, self.in_place = path, text, wanted, in_place

    def rows(self) -> "closing[Rows]":
        return closing(Rows(self))

    def explain(self, error: Malformed) -> str:
        if error.offset is None:
            return str(error)
        ends = range(0, error.offset, WINDOW)
        breaks = sum(self.text.read(at, min(WINDOW, error.offset - at)).count(b"\n") for at in ends)
        return f"{error} (from line {breaks + 1})"

    def refusal(self, error: Malformed) -> PqcityError:
        return PqcityError(
            f"{self.path} is not SensorThings JSON: {self.explain(error)}. "
            "Mend it, or save the response again as UTF-8 JSON."
        )


class Rows:
    """One pass. It raises `PqcityError` for a file that cannot be read or holds no observation."""

    def __init__(self, saved: SavedFile) -> None:
        self.reader = Reader(strict=True)
        self.lines = Lines(self.reader)
        self.count = self.checksum = 0  # of the rows so far
        self.is_lines = False
        self._saved, self._text = saved, saved.text
        self._items = self._read()

    def __iter__(self) -> Iterator[Item]:
        return self._items

    def close(self) -> None:
        self.reader.close()

    def resume(self, offset: int, count: int, checksum: int, torn: int) -> None:
        """Goes on from where a pass over JSON Lines ended, with what that had counted."""
        self._text = Span(self._text.file, offset, self._text.end)
        self.count, self.checksum, self.lines.torn, self.is_lines = count, checksum, torn, True

    def skip(self, count: int, checksum: int, digest: bytes) -> bool:
        """Reads `count` rows, and says whether they had the digest or, with none, the checksum."""
        hashed, last = hashlib.sha256(), self.count + count
        for item in islice(self, count):
            hashed.update(item.record.series.encode() + item.record.body)
        if self.count != last or not count:
            return False
        return hashed.digest()[:16] == digest if digest else self.checksum == checksum

    def _read(self) -> Iterator[Item]:
        saved = self._saved
        try:
            self.is_lines = self.is_lines or is_json_lines(saved.text)
            if self.is_lines:
                items = self.lines.read(self._text)
            else:
                check_utf8(saved.text)
                items = self.reader.read(documents(saved.text))
            for item in items:
                record = item.record
                if not saved.wanted or record.series.partition("#")[0] in saved.wanted:
                    row = record.series.encode() + record.body
                    self.count, self.checksum = self.count + 1, zlib.crc32(row, self.checksum)
                    yield item
        except Malformed as error:
            raise saved.refusal(error) from None
        if not self.count and self.lines.first_tear:
            raise saved.refusal(self.lines.first_tear)
        if not self.count:
            described = self.reader.described
            found = f", only {len(described)} Datastreams" if described else ""
            found = " of those datastreams" if saved.wanted else found
            raise PqcityError(
                f"{saved.path} holds no observations{found}. "
                "Save an Observations response, or one with $expand=Observations."
            )


@contextmanager
def open_saved(file: Snapshot, wanted: Collection[str]) -> Iterator[SavedFile]:
    """Text that is not UTF-8 is converted into a temporary file."""
    head, stream = file.read(0, 4), file.stream()
    encoding = json.detect_encoding(head) if any(head) else "utf-8"  # a tear can be NULs
    if encoding.startswith("utf-8"):
        start = len(codecs.BOM_UTF8) * (encoding != "utf-8")
        yield SavedFile(file.path, Span(stream, start, file.size), wanted, in_place=True)
        return
    with TemporaryFile() as copy:
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        try:
            while block := stream.read(WINDOW):
                copy.write(decoder.decode(block).encode(errors="surrogateescape"))
        except UnicodeError:
            raise PqcityError(
                f"{file.path} is not UTF-8 text. Save it again as UTF-8 JSON."
            ) from None
        yield SavedFile(file.path, Span(copy, 0, copy.tell()), wanted, in_place=False)
