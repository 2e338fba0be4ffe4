"""The observations in one file, and how far a pass over them has come."""

import codecs
import gzip
import hashlib
import io
import json
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from pqcity_core.errors import PqcityError

from ...readings.items import Item
from ...readings.jsontext import WINDOW, Malformed, Span, documents
from .entities import Reader
from .jsonlines import Lines, check_utf8, is_json_lines

HEAD_BYTES = 4096


class _UntilRewritten(io.BufferedReader):
    """Ends once the file's first bytes change, as when a log is copied away and truncated."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(io.FileIO(file.fileno(), closefd=False))
        self._head = os.pread(self.fileno(), HEAD_BYTES, 0)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        return data if os.pread(self.fileno(), len(self._head), 0) == self._head else b""


class SavedFile:
    """The file as it was when it was opened. Passes may overlap."""

    def __init__(self, path: Path, text: Span, status: os.stat_result, wanted: Collection[str]):
        self.path, self.text, self.status, self.wanted = path, text, status, wanted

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
        self.count = 0
        self._saved, self._hash = saved, hashlib.sha256()
        self._items = self._read()

    def __iter__(self) -> Iterator[Item]:
        return self._items

    def close(self) -> None:
        self.reader.close()

    def digest(self) -> bytes:
        """Of the rows so far."""
        return self._hash.digest()[:16]

    def skip(self, count: int, digest: bytes) -> bool:
        """Reads `count` rows, and says whether they are the ones that had this digest."""
        return sum(1 for _ in islice(self, count)) == count and self.digest() == digest

    def _read(self) -> Iterator[Item]:
        saved = self._saved
        try:
            if is_json_lines(saved.text):
                items = self.lines.read(saved.text)
            else:
                check_utf8(saved.text)
                items = self.reader.read(documents(saved.text))
            for item in items:
                record = item.record
                if not saved.wanted or record.series.partition("#")[0] in saved.wanted:
                    self.count += 1
                    self._hash.update(record.series.encode() + record.body)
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
def open_saved(path: Path, wanted: Collection[str]) -> Iterator[SavedFile]:
    """Text that is compressed, piped or not UTF-8 is converted into a temporary file."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            status = os.fstat(file.fileno())
            stream = stack.enter_context(gzip.GzipFile(fileobj=file)) if is_gzip(path) else file
            head = stream.peek(4)[:4]
            encoding = json.detect_encoding(head) if any(head) else "utf-8"  # a tear can be NULs
            if encoding.startswith("utf-8") and stream is file and file.seekable():
                start = len(codecs.BOM_UTF8) * (encoding != "utf-8")
                text = Span(stack.enter_context(_UntilRewritten(file)), start, status.st_size)
            else:
                copy = stack.enter_context(TemporaryFile())
                decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
                while block := stream.read(WINDOW):
                    copy.write(decoder.decode(block).encode(errors="surrogateescape"))
                text = Span(copy, 0, copy.tell())
            yield SavedFile(path, text, status, wanted)
    except UnicodeError:
        raise PqcityError(f"{path} is not UTF-8 text. Save it again as UTF-8 JSON.") from None
    except (OSError, EOFError, zlib.error, sqlite3.Error) as error:
        raise PqcityError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. "
            "Give a saved response, or a URL that starts with http:// or https://."
        ) from None


def is_gzip(path: Path) -> bool:
    return path.suffix == ".gz"
