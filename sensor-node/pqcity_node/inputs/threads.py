"""Runs each source on a thread of its own, and follows edits of the `[[source]]` sections."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import MAX_LABEL

from ..outbox import Outbox, processing, series, undated
from .base.source import ListeningSource, Source
from .types import Input

log = logging.getLogger(__name__)
RESTART_SECONDS = 30  # after a source has raised
STOP_SECONDS = 30  # that an edited source waits for its old thread, which shares its cursor


@dataclass(eq=False)
class Job:
    source: Source
    settings: Input | None = None  # None for one with no `[[source]]`, such as a listener
    stop: Event = field(default_factory=Event)
    done: Event = field(default_factory=Event)
    started: bool = False
    failure: str | None = None  # only with `once`


class SourceThreads:
    """Its methods are for the node's main thread, and none waits for a source."""

    def __init__(self, folder: Path, fixed: Sequence[Source], inputs: Sequence[Input]) -> None:
        """`fixed` sources run whatever `inputs` become. Raises as `plan` does."""
        self._folder, self._jobs = folder, [Job(source) for source in fixed]
        self._stopping: list[Job] = []
        self.changed: set[str] = set()  # the sources that were edited or removed while they ran
        self._closed, self._started = Event(), False
        self._dated: list[Job] | None = None  # with `once`, jobs that hold back no more readings
        self._undated: str | None = None  # why readings wait for the clock
        self._jobs = self.plan(inputs)

    def start(
        self,
        outbox: Outbox,
        once: bool,
        wake: Callable[[], None],
        server_answers: Callable[[], bool],
    ) -> None:
        """`wake` is called when a source ends. `server_answers` says whether one ever has."""
        outbox.clock.server_answers = server_answers
        if once:  # it cannot wait for NTP, so the wait counts from boot
            outbox.clock.online_since = 0
        self._sink, self._once, self._wake = outbox, once, wake
        self._started = True
        self.apply(self._jobs)
        Thread(target=self._release_held_readings, daemon=True).start()

    def plan(self, inputs: Sequence[Input]) -> list[Job]:
        """What `apply` needs. Changes nothing, and raises `PqcityError` if they cannot all run."""
        jobs = [job for job in self._jobs if job.settings is None]
        for settings in inputs:
            unchanged = next((job for job in self._jobs if job.settings == settings), None)
            jobs.append(unchanged or Job(settings.open(self._folder), settings))
        check_names([job.source.name for job in jobs])
        return jobs

    def apply(self, jobs: list[Job]) -> None:
        """Stops the sources that were edited or removed, and starts the edited and the new."""
        if not self._started:
            self._jobs = jobs
            return
        removed = [job for job in self._jobs if job not in jobs]
        self._stopping = [job for job in self._stopping if not job.done.is_set()] + removed
        self.changed = self.changed | {job.source.name for job in removed}
        # Before any stops, or it would close what the new one is to take over.
        starting = {job: self._predecessors(job, removed) for job in jobs if not job.started}
        for job in removed:
            job.stop.set()
            self._sink.report(job.source.name, None)
            self._sink.report(series.reported_as(job.source.name), None)
            self._sink.report(processing.reported_as(job.source.name), None)
        self._jobs = jobs
        for job, earlier in starting.items():
            job.started = True
            Thread(target=self._run, args=(job, earlier), daemon=True).start()

    @property
    def names(self) -> set[str]:
        return {job.source.name for job in self._jobs}

    @property
    def finished(self) -> bool:
        """With `once`: whether all that the sources hold is in the outbox, or has failed."""
        return self._dated == self._jobs

    @property
    def failures(self) -> list[str]:
        """With `once`. A source that has been edited or removed since it failed does not count."""
        return list(filter(None, [*(job.failure for job in self._jobs), self._undated]))

    def close(self) -> None:
        """Gives each source a second to stop."""
        self._closed.set()
        for job in self._jobs:
            job.stop.set()
        for job in self._jobs + self._stopping:
            if job.started:
                job.done.wait(1)

    def _predecessors(self, job: Job, removed: list[Job]) -> list[Job]:
        """Those that must end first, as they have its cursor or what it listens to."""
        source = job.source
        earlier = [old for old in self._stopping if old.source.name == source.name]
        if isinstance(source, ListeningSource):
            earlier += [old for old in removed if source.take_over(old.source)]
        return earlier

    def _run(self, job: Job, earlier: list[Job]) -> None:
        try:
            for old in earlier:
                old.done.wait(STOP_SECONDS)
            while not job.stop.is_set() and not self._attempt(job):
                job.stop.wait(RESTART_SECONDS)
            if job.stop.is_set() and not self._closed.is_set():
                self._sink.report(job.source.name, None)
        finally:
            if isinstance(job.source, ListeningSource):  # it may never have run
                job.source.release()
            job.done.set()
            self._wake()

    def _attempt(self, job: Job) -> bool:
        """Runs the source. False if it has raised, and is to be run again."""
        name = job.source.name
        try:
            job.source.run(self._sink, job.stop, self._once)
        except Exception as error:
            if job.stop.is_set():
                return True
            known = isinstance(error, PqcityError)
            self._sink.report(name, str(error) if known else type(error).__name__)
            if not (known and self._once):
                log.error("%s: %s", name, error, exc_info=not known)
            if self._once:
                job.failure = str(error)
            return self._once
        return True

    def _release_held_readings(self) -> None:
        reported = None
        while not self._closed.is_set():
            jobs = self._jobs
            all_done = self._once and all(job.done.is_set() for job in jobs)
            problem = self._sink.date_waiting_readings()
            self._sink.close_windows(all_open=all_done)
            if problem != reported:
                self._sink.report(undated.REPORTED_AS, reported := problem)
            if all_done and self._dated != jobs:
                self._undated, self._dated = problem, jobs
                self._wake()
            self._closed.wait(0.01 if self._once else 1)


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise PqcityError(f"Two sources are called {name!r}. Give each a `name` of its own.")
        if not 0 < len(name) <= MAX_LABEL or "\0" in name:
            raise PqcityError(f"A source's name is 1 to {MAX_LABEL} characters, not {name[:80]!r}.")
