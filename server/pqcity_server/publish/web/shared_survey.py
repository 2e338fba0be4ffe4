"""Shares one survey of the city among all who look, so that no page waits for a slow one."""

import logging
import time
from collections.abc import Callable
from threading import Event, Lock, Thread
from typing import Generic, TypeVar

from ...store import Unavailable

T = TypeVar("T")
log = logging.getLogger(__name__)
QUICK_SECONDS = 0.2  # a survey that takes longer is repeated in the background
REST, IDLE_REST = 5, 50  # times its own length, with people looking and with none


class SharedSurvey(Generic[T]):
    def __init__(self, survey: Callable[[], T]) -> None:
        self._survey, self._lock, self._looked = survey, Lock(), Event()
        self._latest: T | None = None
        self._seconds = self._due = 0.0
        self._in_background = False

    def look(self) -> T:
        self._looked.set()
        with self._lock:
            if self._latest is None or (not self._in_background and time.monotonic() >= self._due):
                self._latest = self._timed_survey()
                if self._seconds > QUICK_SECONDS:
                    self._in_background = True
                    Thread(target=self._repeat, name="survey", daemon=True).start()
            return self._latest

    def _timed_survey(self) -> T:
        began = time.monotonic()
        result = self._survey()
        self._seconds = time.monotonic() - began
        self._due = time.monotonic() + REST * self._seconds
        return result

    def _repeat(self) -> None:
        """After a failure, those who look make the next survey themselves, and see its error."""
        try:
            while self._seconds > QUICK_SECONDS:
                self._looked.clear()
                time.sleep(REST * self._seconds)
                self._looked.wait((IDLE_REST - REST) * self._seconds)
                self._latest = self._timed_survey()
        except Unavailable as error:
            log.warning("the pages cannot read the database: %s", error)
        finally:
            self._in_background = False
