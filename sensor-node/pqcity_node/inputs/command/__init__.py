"""Runs a program every `interval`, with no shell, and maps what it prints."""

import atexit
import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pqcity_core.disk.config import Positive
from pqcity_core.errors import PqcityError

from ...readings import clock
from ...readings.decode import MAX_MESSAGE_BYTES, plain_json
from ...readings.durations import seconds
from ...readings.entry import MAX_VALUES
from ...readings.mapping import map_message
from ...readings.redaction import redact
from ...readings.rule import MappingRule
from ...readings.unusable import Unusable
from ..base.keys import Name, Text, check_interval
from ..base.needs import Needs
from ..base.sampling import Outcome, Read, Sampler
from ..base.source import CheckedSource
from . import arguments

KILL_SECONDS = 5
MAX_EXCERPTS = 10  # of one message
STDERR_BYTES = 65_536  # the end of it is kept
_running: set[int] = set()  # process groups


class CommandInput(MappingRule, kw_only=True, frozen=True, tag="command"):
    command: list[str] | str
    name: Name | None = None
    interval: float | str = 60
    timeout: Positive = 30
    devices: tuple[Text, ...] = ()  # that the service's sandbox must let it open

    def __post_init__(self) -> None:
        super().__post_init__()
        check_interval(self.interval)
        if (
            isinstance(self.command, str)
            or not any(self.command[:1])
            or "\0" in "".join(self.command)
        ):
            raise ValueError(
                'no shell reads command, so give it as a list: ["program", "argument"]'
            )

    @property
    def poll_seconds(self) -> float:
        return seconds(self.interval)

    def needs(self) -> Needs:
        return Needs.to_open(self.devices, arguments.files(self.command))

    def open(self, folder: Path) -> CheckedSource:
        # Further arguments may hold a secret, and an edit of them must not start new series.
        scripts = [
            word for word in self.command[1:2] if word.endswith((".py", ".sh", ".js", ".pl"))
        ]
        return CommandSource(
            self.name or Path(scripts[0] if scripts else self.command[0]).name, self, folder
        )


class CommandSource(Sampler):
    _settings: CommandInput

    def __init__(self, name: str, settings: CommandInput, folder: Path) -> None:
        super().__init__(name, settings, settings.interval, settings.timeout + KILL_SECONDS)
        self._folder = folder
        self._secrets = arguments.secrets(settings.command, folder)

    def sensors(self) -> dict[str, Read]:
        return {self.name: self._read_output}

    def _read_output(self) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for message in _messages(self._execute()):
            readings, unusable = map_message(self._settings, message, clock.now(), self.name)
            outcomes += readings
            outcomes += (
                self._fault(f"Its output gives no reading: {case}", message, case.count)
                for case in unusable[:MAX_EXCERPTS]
            )
            if more := sum(case.count for case in unusable[MAX_EXCERPTS:]):
                outcomes.append(Unusable("Its output has more that gives no reading", count=more))
            if len(outcomes) > MAX_VALUES:
                raise Unusable(f"It prints over {MAX_VALUES:,} values")
        return outcomes

    def _execute(self) -> bytes:
        """What a program prints before it fails is not believed."""
        try:
            process = subprocess.Popen(
                self._settings.command,
                cwd=self._folder if self._folder.exists() else None,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                **self._as_owner(),
            )
        except OSError as error:
            program = self._settings.command[0]
            raise PqcityError(f"Cannot run {program}: {error.strerror}. Check `command`.") from None
        _running.add(process.pid)
        with process:
            try:
                output, errors = self._communicate(process)
            finally:
                _kill(process.pid)
        if process.returncode:
            _, newline, last_line = errors.strip().rpartition(b"\n")
            is_whole = newline or len(errors) < STDERR_BYTES  # half a secret cannot be recognised
            said = self._redacted(last_line)[:200] if is_whole else ""
            raise self._fault(f"It exited with status {process.returncode}. {said}".strip(), output)
        return output

    def _fault(self, reason: str, printed: bytes, count: int = 1) -> Unusable:
        """A program that fails may well print its arguments."""
        return Unusable(redact(reason, self._secrets), self._redacted(printed), count)

    def _redacted(self, printed: bytes) -> str:
        return redact(printed.decode(errors="replace"), self._secrets)

    def _communicate(self, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
        assert process.stdout and process.stderr
        output, errors = bytearray(), bytearray()
        deadline = time.monotonic() + self._settings.timeout
        with selectors.DefaultSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ, output)
            pipes.register(process.stderr, selectors.EVENT_READ, errors)
            while True:
                ended, ready = process.poll() is not None, pipes.select(0.02)
                if ended and not ready:
                    return bytes(output), bytes(errors)
                for pipe, _ in ready:
                    pipe.data.extend(data := os.read(pipe.fd, 65_536))
                    if not data:
                        pipes.unregister(pipe.fileobj)
                del errors[:-STDERR_BYTES]
                if len(output) > MAX_MESSAGE_BYTES:
                    raise self._fault(f"It prints over {MAX_MESSAGE_BYTES:,} bytes", bytes(output))
                if time.monotonic() > deadline or self._stop.is_set():
                    raise Unusable(
                        f"It did not finish within its `timeout` of {self._settings.timeout:g} s"
                    )

    def _as_owner(self) -> dict[str, Any]:
        """The service's user can edit node.toml, so sudo must not run its programs as root."""
        if (
            os.geteuid() != 0
            or not self._folder.exists()
            or not (owner := self._folder.stat()).st_uid
        ):
            return {}
        groups = self._settings.needs().groups()
        return {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": groups}


def _kill(group: int) -> None:
    """A program, with all that it started."""
    _running.discard(group)
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)


@atexit.register
def _kill_all() -> None:
    """Each has a session of its own, so an interrupt of this process would not reach it."""
    for group in list(_running):
        _kill(group)


def _messages(output: bytes) -> list[bytes]:
    """JSON that is spread over several lines is one message. Otherwise each line is one."""
    with suppress(Unusable):
        plain_json.parse(output.decode("utf-8-sig", "replace").strip("\0"))
        return [output]
    return [line for line in output.splitlines() if line.strip(b"\0\t ")] or [b""]
