"""A serial port on which each line is a message."""

import logging
import os
import re
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Literal

from pqcity_core.disk.config import Positive
from pqcity_core.errors import PqcityError

from ..outbox.sink import Sink
from ..readings import clock
from ..readings.decode import MAX_MESSAGE_BYTES
from ..readings.durations import seconds
from ..readings.mapping import Mapped, map_message
from ..readings.rule import MappingRule
from .base.keys import Name, Text, check_interval
from .base.needs import Needs
from .base.sampling import keep
from .base.serial_line import Baud, Parity, PortInUse, open_port
from .base.source import CheckedSource, Source
from .base.tally import count_unusable

log = logging.getLogger(__name__)
ONCE_SECONDS = 20  # the longest wait for a first line, with `once`
REOPEN_SECONDS = 1
QUIET_SECONDS = 0.1  # a port that says nothing for this long is between two lines
MAX_UNWRITTEN = 1_000  # readings and unusable lines


class SerialInput(MappingRule, kw_only=True, frozen=True, tag="serial"):
    port: Text
    name: Name | None = None
    baud: Baud = 9600
    data_bits: Literal[7, 8] = 8
    parity: Parity = "none"
    stop_bits: Literal[1, 2] = 1
    interval: float | str = 1  # between writes to the outbox; every line is kept
    timeout: Positive = 900  # with no reading, until the heartbeat says so

    def __post_init__(self) -> None:
        super().__post_init__()
        check_interval(self.interval)

    @property
    def poll_seconds(self) -> float:
        return seconds(self.interval)

    def needs(self) -> Needs:
        return Needs.to_open(devices=[self.port])

    def open(self, folder: Path) -> CheckedSource:
        return SerialSource(self.name or self.port, self, folder)


class _Lines:
    """An open port, and the line that is arriving on it."""

    def __init__(self, path: Path, settings: SerialInput) -> None:
        self._port, self.framing = open_port(path, settings, QUIET_SECONDS), _framing(settings)
        self._unfinished = b""
        self._in_mid_line: bool | None = None  # not known before the first read

    def close(self) -> None:
        self._port.close()

    def read(self) -> list[bytes]:
        """The lines that one read completes. Raises `OSError` if the port has gone."""
        if self._in_mid_line is None:
            # A device in mid-line would have "21.5" read as "1.5". Cut JSON does not parse.
            data = self._port.read(1)
            self._in_mid_line = data not in (b"", b"{")
        else:
            data = self._port.read(self._port.in_waiting or 1)
        *lines, rest = re.split(rb"[\r\n]", data)
        if lines:
            lines[0], self._unfinished = self._unfinished + lines[0], b""
        self._unfinished += rest
        if lines and self._in_mid_line:
            lines, self._in_mid_line = lines[1:], False
        if len(self._unfinished) > MAX_MESSAGE_BYTES:  # the mapping counts it; its rest is skipped
            lines.append(self._unfinished)
            self._unfinished, self._in_mid_line = b"", True
        return [line for line in lines if line.strip(b"\0\t ")]


@dataclass
class _Port:
    """Passes from a source to its edited self. Closing it would lose what is arriving."""

    owner: "SerialSource"
    lines: _Lines | None = None

    def close(self) -> None:
        if self.lines:
            self.lines.close()
        self.lines = None


class SerialSource:
    def __init__(self, name: str, settings: SerialInput, folder: Path) -> None:
        self.name, self._settings, self._path = name, settings, folder / settings.port
        self._port = _Port(self)

    def take_over(self, old: Source) -> bool:
        if not isinstance(old, SerialSource) or old._port.owner is not old:
            return False
        if os.path.realpath(old._path) != os.path.realpath(self._path):
            return False
        self._port, old._port.owner = old._port, self
        return True

    def release(self) -> None:
        if self._port.owner is self:
            self._port.close()

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        if once:
            mapped = self._first_lines(stop)
            self._keep(sink, mapped)
            self._require_reading(mapped)
            sink.report(self.name, None)
            return
        try:
            self._listen_through_faults(sink, stop)
        finally:
            self.release()

    def check(self) -> str:
        try:
            mapped = self._first_lines(Event())
        except PortInUse as error:
            return str(error)
        self._require_reading(mapped)
        return f"{self.name} gives {len({reading.series for reading in mapped.readings})} series"

    def _open(self) -> _Lines:
        if self._port.lines and self._port.lines.framing != _framing(self._settings):
            self._port.close()
        self._port.lines = self._port.lines or _Lines(self._path, self._settings)
        return self._port.lines

    def _listen_through_faults(self, sink: Sink, stop: Event) -> None:
        logged = ""
        while not stop.is_set():
            try:
                self._listen(sink, stop)
            except PqcityError as error:
                self._port.close()
                sink.report(self.name, str(error))
                if logged != (logged := str(error)):
                    log.warning("%s", error)
                stop.wait(REOPEN_SECONDS)

    def _listen(self, sink: Sink, stop: Event) -> None:
        lines, last_reading, problem = self._open(), time.monotonic(), None
        while not stop.is_set():
            mapped = Mapped([], [])
            connected = self._gather(lines, mapped, stop, seconds(self._settings.interval))
            self._keep(sink, mapped)
            if not connected:
                raise PqcityError(f"{self._path} is unplugged.")
            if mapped.readings:
                last_reading, problem = time.monotonic(), None
            elif not problem and time.monotonic() > last_reading + self._settings.timeout:
                problem = f"{self._path} has given no reading for {self._settings.timeout:g} s."
            sink.report(self.name, problem)

    def _first_lines(self, stop: Event) -> Mapped:
        """Up to the first reading, and those that come with it."""
        deadline = time.monotonic() + min(self._settings.timeout, ONCE_SECONDS)
        mapped, span = Mapped([], []), min(seconds(self._settings.interval), 1)
        with closing(_Lines(self._path, self._settings)) as lines:
            while self._gather(lines, mapped, stop, span) and not stop.is_set():
                if mapped.readings or _is_full(mapped) or time.monotonic() > deadline:
                    break
        return mapped

    def _gather(self, lines: _Lines, into: Mapped, stop: Event, span: float) -> bool:
        """For `span` seconds. It maps each line that it reads. False if the port has gone."""
        deadline = time.monotonic() + span
        while True:
            try:
                arrived = lines.read()
            except OSError:
                return False
            for line in arrived:
                readings, cases = map_message(self._settings, line, clock.now(), self.name)
                into.readings.extend(readings)
                into.unusable.extend(cases)
            if stop.is_set() or _is_full(into) or time.monotonic() > deadline:
                return True

    def _keep(self, sink: Sink, mapped: Mapped) -> None:
        keep(sink, self.name, self._settings, mapped.readings)
        count_unusable(sink, self.name, mapped.unusable)

    def _require_reading(self, mapped: Mapped) -> None:
        if not mapped.readings:
            found = f"a line, but {mapped.unusable[-1]}" if mapped.unusable else "no line"
            raise PqcityError(f"{self._path} sent {found}. Check the device, and `baud`.")


def _framing(settings: SerialInput) -> tuple[object, ...]:
    return settings.baud, settings.data_bits, settings.parity[0].upper(), settings.stop_bits


def _is_full(mapped: Mapped) -> bool:
    return len(mapped.readings) + len(mapped.unusable) >= MAX_UNWRITTEN
