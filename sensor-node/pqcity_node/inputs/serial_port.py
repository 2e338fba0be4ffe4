"""A serial port on which each line is a message."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Literal

from pqcity_core.disk.config import Positive
from pqcity_core.errors import PqcityError

from ..outbox.sink import Sink
from ..readings import clock
from ..readings.decode import MAX_MESSAGE_BYTES
from ..readings.mapping import Mapped, map_message
from ..readings.rule import MappingRule
from .base.keys import Name, Text, check_interval, seconds
from .base.needs import Needs
from .base.sampling import keep
from .base.serial_line import Baud, Parity, PortInUse, open_port
from .base.source import CheckedSource
from .base.tally import count_unusable

if TYPE_CHECKING:
    from serial import Serial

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

    def needs(self) -> Needs:
        return Needs.to_open(devices=[self.port])

    def open(self, folder: Path) -> CheckedSource:
        return SerialSource(self.name or self.port, self, folder)


class SerialSource:
    def __init__(self, name: str, settings: SerialInput, folder: Path) -> None:
        self.name, self._settings, self._path = name, settings, folder / settings.port

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        if once:
            mapped = self._first_lines(stop)
            self._keep(sink, mapped)
            self._require_reading(mapped)
            sink.report(self.name, None)
        logged = ""
        while not (once or stop.is_set()):
            try:
                self._listen(sink, stop)
            except PqcityError as error:
                sink.report(self.name, str(error))
                if logged != (logged := str(error)):
                    log.warning("%s", error)
                stop.wait(REOPEN_SECONDS)

    def check(self) -> str:
        try:
            mapped = self._first_lines(Event())
        except PortInUse as error:
            return str(error)
        self._require_reading(mapped)
        return f"{self.name} gives {len({reading.series for reading in mapped.readings})} series"

    def _listen(self, sink: Sink, stop: Event) -> None:
        with open_port(self._path, self._settings, QUIET_SECONDS) as port:
            lines, last_reading, problem = _lines(port), time.monotonic(), None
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
        mapped, deadline = (
            Mapped([], []),
            time.monotonic() + min(self._settings.timeout, ONCE_SECONDS),
        )
        with open_port(self._path, self._settings, QUIET_SECONDS) as port:
            lines, span = _lines(port), min(seconds(self._settings.interval), 1)
            while self._gather(lines, mapped, stop, span) and not stop.is_set():
                if mapped.readings or _is_full(mapped) or time.monotonic() > deadline:
                    break
        return mapped

    def _gather(self, lines: Iterator[bytes], into: Mapped, stop: Event, span: float) -> bool:
        """For `span` seconds. False if the port has gone."""
        deadline = time.monotonic() + span
        for line in lines:
            if line.strip(b"\0\t "):
                readings, cases = map_message(self._settings, line, clock.now(), self.name)
                into.readings.extend(readings)
                into.unusable.extend(cases)
            if stop.is_set() or _is_full(into) or (not line and time.monotonic() > deadline):
                return True
        return False

    def _keep(self, sink: Sink, mapped: Mapped) -> None:
        keep(sink, self.name, self._settings, mapped.readings)
        count_unusable(sink, self.name, mapped.unusable)

    def _require_reading(self, mapped: Mapped) -> None:
        if not mapped.readings:
            found = f"a line, but {mapped.unusable[-1]}" if mapped.unusable else "no line"
            raise PqcityError(f"{self._path} sent {found}. Check the device, and `baud`.")


def _is_full(mapped: Mapped) -> bool:
    return len(mapped.readings) + len(mapped.unusable) >= MAX_UNWRITTEN


def _lines(port: "Serial") -> Iterator[bytes]:
    """Each read's whole lines, and then an empty one. Ends when the port fails."""
    unfinished = b""
    with suppress(OSError):
        # A device that is in mid-line would have "21.5" read as "1.5". Cut JSON does not parse.
        data = port.read(1)
        in_mid_line = data not in (b"", b"{")
        while True:
            *lines, rest = re.split(rb"[\r\n]", data)
            if lines:
                lines[0], unfinished = unfinished + lines[0], b""
            unfinished += rest
            if lines and in_mid_line:
                lines, in_mid_line = lines[1:], False
            if (
                len(unfinished) > MAX_MESSAGE_BYTES
            ):  # the mapping counts it, and its rest is skipped
                lines, unfinished, in_mid_line = [*lines, unfinished], b"", True
            yield from filter(None, lines)
            yield b""
            data = port.read(port.in_waiting or 1)
