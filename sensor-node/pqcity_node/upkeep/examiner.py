"""Answers the server's requests for the node's recent log, and for its doctor's findings.

A request chooses between those two, and gives the doctor no argument. The log is kept in memory, so
it costs the card no write and starts with the process.
"""

import logging
import os
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from pqcity_core.protocol.examination import (
    MAX_ANSWER_BYTES,
    MAX_LOG_LINES,
    Answer,
    Request,
    Result,
    Subject,
)
from pqcity_core.rate import Bucket

from ..readings.redaction import redact
from ..settings.config import NodeConfig
from ..settings.merge import InForce
from ..uplink.credentials import Credentials
from ..uplink.examination_exchange import ExaminationExchange
from .secrets import own_secrets, secrets_of
from .status import date, plain

log = logging.getLogger(__name__)
ANSWER_BURST, SECONDS_AN_ANSWER = 10, 600
DOCTOR_SECONDS = 180
INTERRUPT_SECONDS = 2  # in which a doctor may stop the programs that it started
LINE_CHARACTERS = 500
OUTPUT_BYTES = 1_000_000  # of the doctor's, that are read


class RecentLog(logging.Handler):
    """Each line loses its secrets before it is cut, since half a secret cannot be recognised."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.own_secrets = self.server_secrets = frozenset[str]()
        self._lines: deque[str] = deque(maxlen=MAX_LOG_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            lines = self.hide(self.format(record)).splitlines()
            self._lines += (f"{date(record.created)} {_shown(line)}" for line in lines)
        except Exception:
            self.handleError(record)

    def hide(self, text: str) -> str:
        """The server's secrets go last. It could choose one that overlaps another, or the name
        that marks another, and so leave that in sight."""
        return redact(redact(text, self.own_secrets), self.server_secrets)

    def last(self, count: int) -> list[str]:
        with self.lock:  # type: ignore[union-attr]
            return list(self._lines)[-count:]


class Examiner:
    def __init__(
        self,
        credentials: Credentials,
        exchange: ExaminationExchange,
        settings: Callable[[], InForce],
        recent: RecentLog,
        doctor: Sequence[str],
    ) -> None:
        """`doctor` is the command to run."""
        self._credentials, self._exchange, self._settings = credentials, exchange, settings
        self._recent, self._command = recent, doctor
        self._answers = Bucket(ANSWER_BURST, 1 / SECONDS_AN_ANSWER)
        self._doctor: _Doctor | None = None
        self._secrets_from: NodeConfig | None = None
        exchange.is_served = True
        self._learn_secrets()

    def tick(self, now: float) -> None:
        self._learn_secrets()
        request = self._exchange.request
        if self._doctor and self._doctor.request != request:
            self.close()
        if request and not self._exchange.answer:
            self._exchange.answer = self._answer(request, now)

    def close(self) -> None:
        if self._doctor:
            self._doctor.close()
        self._doctor = None

    def _learn_secrets(self) -> None:
        """One that has been changed stays hidden, since it may still be in use elsewhere."""
        if self._secrets_from is not (settings := self._settings()).config:
            folder, known = self._credentials.folder, self._credentials.membership
            self._recent.own_secrets |= own_secrets(folder, settings, known)
            self._recent.server_secrets |= secrets_of(settings.server_sources)
            self._secrets_from = settings.config

    def _answer(self, request: Request, now: float) -> Answer | None:
        """None while the doctor is at work."""
        if not self._settings().config.remote_examination:
            self.close()
            return Answer(request.id, Result.REFUSED)
        if self._doctor:
            if (result := self._doctor.result(now)) is None:
                return None
            findings = self._cleaned(self._doctor.output())
            self.close()
            return Answer(request.id, result, "\n".join(_fitting(findings)).encode())
        if request.subject not in (Subject.LOGS, Subject.DOCTOR):
            return Answer(request.id, Result.UNKNOWN)
        if not self._answers.take(now):
            return Answer(request.id, Result.TOO_OFTEN)
        if request.subject == Subject.LOGS:
            lines = self._cleaned("\n".join(self._recent.last(request.lines)))
            return Answer(request.id, Result.DONE, "\n".join(_fitting(lines[::-1])[::-1]).encode())
        log.info("running the doctor, at the server's request")
        try:
            self._doctor = _Doctor(request, self._command, now)
        except OSError as error:
            return Answer(request.id, Result.UNFINISHED, f"It cannot start: {error}".encode())
        return None

    def _cleaned(self, text: str) -> list[str]:
        """A line may have been logged before its secret was known. Lines are redacted one by one,
        since a secret in an open quote would hide all the rest."""
        return [_shown(self._recent.hide(line)) for line in text.splitlines()]


class _Doctor:
    """In a process of its own, which can be stopped, and takes its memory away with it."""

    def __init__(self, request: Request, command: Sequence[str], now: float) -> None:
        self.request, self._deadline = request, now + DOCTOR_SECONDS
        self._output = os.fdopen(os.memfd_create("doctor"), "rb")
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output
        )

    def result(self, now: float) -> Result | None:
        if (status := self._process.poll()) is None:
            return Result.UNFINISHED if now > self._deadline else None
        return {0: Result.DONE, 1: Result.FAILED}.get(status, Result.UNFINISHED)

    def output(self) -> str:
        """Whole lines only."""
        written = os.pread(self._output.fileno(), OUTPUT_BYTES, 0)
        return written.rpartition(b"\n")[0].decode(errors="replace")

    def close(self) -> None:
        self._process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(INTERRUPT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._output.close()


def _shown(line: str) -> str:
    return plain(line[:LINE_CHARACTERS]) + "…" * (len(line) > LINE_CHARACTERS)


def _fitting(lines: Iterable[str]) -> list[str]:
    """The first that fit in an answer, and then a line that says so."""
    notice, kept = "(More does not fit in an answer.)", list[str]()
    room = MAX_ANSWER_BYTES - len(notice)
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            return [*kept, notice]
        kept.append(line)
    return kept
