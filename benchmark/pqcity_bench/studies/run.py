"""Working through a benchmark's jobs: a progress bar, a save after each, and resumption."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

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


class Run:
    def __init__(self, out: Path, device: str | None = None, again: bool = False) -> None:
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
        if not jobs:
            return []
        kind = type(jobs[0])
        saved: dict[tuple[object, ...], list[R]] = {}
        for row in folder.read(self.out, kind):
            saved.setdefault((row.device, row.job), []).append(row)
        asked = {(self.device, job.job): job for job in jobs}
        due = [key for key in asked if self._again or key not in saved or saved[key][0].problem]
        columns = TextColumn(kind.FILE), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        label = TextColumn("{task.description}", markup=False)
        # Drawn only between jobs: a refreshing thread would disturb the times.
        with Progress(*columns, label, console=Console(stderr=True), auto_refresh=False) as bar:
            task = bar.add_task("", total=len(asked), completed=len(asked) - len(due))
            for key in due:
                bar.update(task, description=asked[key].title, refresh=True)
                rows = self._attempt(asked[key], measure)
                saved[key] = [structs.replace(row, device=self.device) for row in rows]
                self._note_machine()
                folder.write(self.out, kind, [row for rows in saved.values() for row in rows])
                bar.update(task, advance=1, description="")
        return [row for key in asked for row in saved[key]]

    def _attempt(self, job: R, measure: Callable[[R], list[R]]) -> list[R]:
        if job.problem:
            return [job]
        try:
            return measure(job)
        except (Failed, CryptoError) as error:
            self.failures.append(f"{job.title}: {error}")
            return [structs.replace(job, problem=f"failed: {error}")]

    def _note_machine(self) -> None:
        """Throttling is read after every job, since it is the work that brings it on."""
        self._machine.throttling = machine.throttling()
        others = [m for m in folder.read(self.out, Machine) if m.device != self.device]
        folder.write(self.out, Machine, [*others, self._machine])
