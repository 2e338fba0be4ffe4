"""Working through a benchmark's jobs, one by one or in shuffled rounds, and resuming them."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec import structs
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pqcity_core.errors import PqcityError
from pqcity_crypto import CryptoError

from .. import machine
from ..machine import Machine
from . import folder
from .isolate import Failed
from .rows import Row

R = TypeVar("R", bound=Row)


class Declined(Exception):
    """A job that cannot run here, through no fault. Its row says why, and the run succeeds."""


class Candidate(Protocol[R]):
    """A job that is measured a little in each round."""

    def take_turn(self, number: int) -> None: ...
    def rows(self) -> list[R]: ...


class Run:
    def __init__(self, out: Path, device: str | None = None, again: bool = False) -> None:
        folder.check(out)
        self.out, self._again = out, again
        self.failures: list[str] = []
        """Jobs that were tried and went wrong. What is not installed is not among them."""
        self._machine = here = machine.describe(device)
        self.device = here.device
        earlier = [m for m in folder.read(out, Machine) if m.device == here.device]
        if earlier and (earlier[0].cpu, earlier[0].board) != (here.cpu, here.board):
            raise PqcityError(
                f"{out} has {here.device!r} as other hardware: name this one with --device"
            )

    def measure(self, jobs: Sequence[R], measure: Callable[[R], list[R]]) -> list[R]:
        """Gives the rows of `jobs`, measuring those for which the folder has no figures yet.

        A job is a row with no figures. One that comes with a `problem` is recorded, not tried.
        """
        due = self._due(jobs)
        with _progress(jobs, len(due)) as step:
            for job in due:
                step(job.title)
                rows = [job]
                if not job.problem:
                    with self._recording_failure(job, rows):
                        rows = measure(job)
                self.save(rows)
        return self._rows(jobs)

    def interleave(
        self,
        jobs: Sequence[R],
        start: Callable[[R], Candidate[R]],
        rounds: int,
        after_round: Callable[[], None] = lambda: None,
    ) -> list[R]:
        """As `measure`, but each round gives every job a turn, in a new random order.

        So a slow spell of the host falls on all alike. The rows are saved after the last round.
        """
        due = self._due(jobs)
        rows, candidates = [[job] for job in due], dict[int, Candidate[R]]()
        tried = [index for index, job in enumerate(due) if not job.problem]
        with _progress(jobs, len(tried) * (1 + rounds)) as step:
            for index in tried:
                step(due[index].title)
                with self._recording_failure(due[index], rows[index]):
                    candidates[index] = start(due[index])
            for number in range(rounds):
                for index in random.sample(tried, len(tried)):
                    step(f"round {number + 1} of {rounds}")
                    if not rows[index][0].problem:
                        with self._recording_failure(due[index], rows[index]):
                            candidates[index].take_turn(number)
                after_round()
        for index, candidate in candidates.items():
            if not rows[index][0].problem:
                rows[index] = candidate.rows()
        self.save([row for of_job in rows for row in of_job])
        return self._rows(jobs)

    def kept(self, jobs: Sequence[R]) -> list[R]:
        """This device's saved rows that measuring `jobs` will not replace."""
        due = {job.job for job in self._due(jobs)}
        return [row for row in self._saved(jobs) if row.job not in due]

    def _saved(self, jobs: Sequence[R]) -> list[R]:
        rows = folder.read(self.out, type(jobs[0])) if jobs else []
        return [row for row in rows if row.device == self.device]

    def _due(self, jobs: Sequence[R]) -> list[R]:
        done = {row.job for row in self._saved(jobs) if not row.problem and not self._again}
        return [job for key, job in {job.job: job for job in jobs}.items() if key not in done]

    def _rows(self, jobs: Sequence[R]) -> list[R]:
        order = {job.job: place for place, job in enumerate(jobs)}
        return sorted((r for r in self._saved(jobs) if r.job in order), key=lambda r: order[r.job])

    @contextmanager
    def _recording_failure(self, job: R, rows: list[R]) -> Iterator[None]:
        """Should the block fail, `rows` is left holding the job with its problem."""
        try:
            yield
        except Declined as reason:
            rows[:] = [structs.replace(job, problem=str(reason))]
        except (Failed, CryptoError) as error:
            self.failures.append(f"{job.title}: {error}")
            rows[:] = [structs.replace(job, problem=f"failed: {error}")]

    def save(self, rows: Sequence[R]) -> None:
        """A job's new rows take the place of its old ones."""
        if not rows:
            return
        kind, rows = type(rows[0]), [structs.replace(row, device=self.device) for row in rows]
        saved = _by_job(folder.read(self.out, kind)) | _by_job(rows)
        # Throttling is read at every save, since it is the work that brings it on.
        self._machine.throttling = machine.throttling()
        others = [m for m in folder.read(self.out, Machine) if m.device != self.device]
        folder.write(self.out, Machine, [*others, self._machine])
        folder.write(self.out, kind, [row for of_job in saved.values() for row in of_job])


def _by_job(rows: Sequence[R]) -> dict[tuple[object, ...], list[R]]:
    grouped: dict[tuple[object, ...], list[R]] = {}
    for row in rows:
        grouped.setdefault((row.device, row.job), []).append(row)
    return grouped


@contextmanager
def _progress(jobs: Sequence[Row], steps: int) -> Iterator[Callable[[str], None]]:
    """Gives the function that announces each step. A refreshing thread would disturb the times."""
    name = jobs[0].FILE if jobs else ""
    columns = TextColumn(name), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    label, console = TextColumn("{task.description}", markup=False), Console(stderr=True)
    with Progress(*columns, label, console=console, auto_refresh=False, disable=not steps) as bar:
        task = bar.add_task("", total=steps, completed=-1)
        yield lambda title: bar.update(task, advance=1, description=title, refresh=True)
        bar.update(task, advance=1, description="")
