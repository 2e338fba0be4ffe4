"""What an input gives the node to run."""

from threading import Event
from typing import Protocol, runtime_checkable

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


@runtime_checkable
class ResumingSource(Source, Protocol):
    """One whose faults depend on what it has read before."""

    def check_from(self, sink: Sink, stop: Event) -> str:
        """As `check`, but goes on from the cursors in `sink` as `run` would, until `stop`."""


@runtime_checkable
class ListeningSource(Source, Protocol):
    """One that loses what arrives while it is not listening, so an edit must leave no gap."""

    def take_over(self, old: Source) -> bool:
        """Whether it has inherited what `old` listens to. It must then run only after `old` has."""

    def release(self) -> None:
        """Closes what it listens to, unless another has taken that over."""
