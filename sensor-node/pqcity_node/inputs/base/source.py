"""What an input gives the node to run."""

from threading import Event
from typing import Protocol

from ...outbox.sink import Sink


class Source(Protocol):
    name: str  # stable, since it is part of each reading's identity; holds no secret

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        """Captures until `stop` is set, on a thread of its own, reporting and outliving faults.

        With `once` it returns when all that the source holds is captured, and raises
        `PqcityError` on a fault that does not pass within a bounded time.
        """


class CheckedSource(Source, Protocol):
    def check(self) -> str:
        """One line on what the source holds, or `PqcityError` with the remedy."""
