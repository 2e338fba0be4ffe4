"""A saved response as a source. It is read whole, and again whenever it changes."""

import codecs
import hashlib
import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event

from msgspec import Raw

from pqcity_core.errors import PqcityError

from ...capture import Item, Sink
from ..handover import Stopped, chunks, hand_over
from .address import Address
from .config import SourceConfig, seconds
from .entities import Reader
from .jsontext import WINDOW, Malformed, Span, documents, members, text_of
from .series import series_items

log = logging.getLogger(__name__)


class FileSource:
    def __init__(self, config: SourceConfig, folder: Path) -> None:
        self._config = config
        self._path = folder / Path(config.url).expanduser()
        self.name = config.name or str(self._path)[-200:]  # for errors; see `_identify`

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        captured = None
        while not stop.is_set():
            try:
                if (version := self._version()) != captured:
                    self._capture(sink, stop)
                    captured = version
                sink.report(self.name, None)
            except Stopped:
                return
            except PqcityError as error:
                sink.report(self.name, str(error))
                if once:
                    raise
            if once:
                return
            stop.wait(seconds(self._config.interval))

    def check(self) -> str:
        with closing(Reader(strict=True)) as reader:
            count = sum(map(len, self._chunks(reader)))
        return f"{self._path} holds {count:,} observation{'s' * (count != 1)}"

    def _version(self) -> tuple[int, ...]:
        with suppress(OSError):  # reading it will say what is wrong
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    def _capture(self, sink: Sink, stop: Event) -> None:
        name, new, count = self._config.name, 0, 0
        with closing(Reader(strict=True)) as reader:
            for chunk in self._chunks(reader):
                name = name or self._identify(chunk, sink, stop)
                new += hand_over(sink, stop, name, chunk)
                count += len(chunk)
        if name and reader.described:
            hand_over(sink, stop, name, series_items(reader.described))
        log.info("%s: observations read: %d, new: %d", self._path, count, new)

    def _identify(self, first: list[Item], sink: Sink, stop: Event) -> str:
        """The name that the readings go by, which outlasts moving, copying and editing the file.

        It is the service's, if the file links to one. Otherwise it comes from the content, and
        the sink remembers it under both content and path, as cursors.
        """
        with suppress(Malformed, ValueError):
            link = text_of(members(Raw(first[0].record.body)).get("@iot.selfLink"))
            if "://" in link and not (address := Address(link)).loopback:
                return address.service
        content = "file-" + _digest(b"".join(item.record.body for item in first))
        path = "path-" + _digest(bytes(self._path.resolve()))
        name = sink.cursor(content) or sink.cursor(path) or content.encode()
        for alias in (content, path):
            hand_over(sink, stop, alias, [], name)
        return name.decode()

    def _chunks(self, reader: Reader) -> Iterator[list[Item]]:
        wanted = set(map(str, self._config.datastreams))
        empty = True
        with _utf8(self._path) as text:
            items = reader.read(documents(text))
            if wanted:
                items = (item for item in items if item.record.series.partition("#")[0] in wanted)
            try:
                for chunk in chunks(items):
                    empty = False
                    yield chunk
            except Malformed as error:
                raise PqcityError(
                    f"{self._path} is not SensorThings JSON: {error}{_line(text, error.offset)}. "
                    "Mend it, or save the response again."
                ) from None
        if empty:
            found = f", only {len(reader.described)} Datastreams" if reader.described else ""
            found = " of those datastreams" if wanted else found
            raise PqcityError(
                f"{self._path} holds no observations{found}. "
                "Save an Observations response, or one with $expand=Observations."
            )


@contextmanager
def _utf8(path: Path) -> Iterator[Span]:
    """The file's text with no byte order mark, in a temporary file if it must be converted."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            encoding = json.detect_encoding(file.peek(4)[:4])
            in_place = encoding == "utf-8" and file.seekable()
            text = file if in_place else stack.enter_context(TemporaryFile())
            decoder = codecs.getincrementaldecoder(encoding)()
            while block := file.read(WINDOW):
                decoded = decoder.decode(block)
                if not in_place:
                    text.write(decoded.encode())
            yield Span(text, 0, text.tell())
    except UnicodeError:
        raise PqcityError(f"{path} is not UTF-8 text. Save it again as UTF-8 JSON.") from None
    except (OSError, sqlite3.Error) as error:
        raise PqcityError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. "
            "Give a saved response, or a URL that starts with http:// or https://."
        ) from None


def _line(text: Span, offset: int | None) -> str:
    if offset is None:
        return ""
    blocks = (text.read(at, min(WINDOW, offset - at)) for at in range(0, offset, WINDOW))
    breaks = sum(block.count(b"\n") for block in blocks)
    return f" (from line {breaks + 1})"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
