"""Proofs of readings that their node has yet to sign for. It is asked for a checkpoint."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.proof import Selection

from ..control.registry import is_running
from ..store import nodes, open_store
from .prove import NotYetProved, prove_range

log = logging.getLogger(__name__)
ASK_SECONDS = 5  # between requests to one node, since each costs it a signature


class Prover:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._asked: dict[str, float] = {}

    def wait_for(self, make: Callable[[bool], bytes], seconds: float) -> bytes:
        """`make` is told whether this is the last try."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return make(False)
            except NotYetProved as waiting:
                may_come = self._ask(waiting.node) and is_running(self._folder)
                if not may_come or time.monotonic() >= deadline:
                    return make(True)
            time.sleep(0.2)

    def of_range(self, node: str, selection: Selection, seconds: float | None) -> bytes | None:
        """After `seconds`, the proof leaves out what the node has not signed for. With None it
        does not wait, and gives None while the node's answer may still come."""

        def make(as_it_is: bool) -> bytes:
            return prove_range(self._folder, node, selection, as_it_is=as_it_is)

        if seconds is not None:
            return self.wait_for(make, seconds)
        try:
            return make(False)
        except NotYetProved:
            if self._ask(node):
                return None
        try:
            return make(True)
        except NotYetProved:
            raise PqcityError(
                f"{node} has not signed for these readings, and is revoked or refused."
            ) from None

    def _ask(self, node: str) -> bool:
        """False if the node cannot send a checkpoint."""
        if time.monotonic() - self._asked.get(node, -math.inf) < ASK_SECONDS:
            return True
        with open_store(self._folder) as db:
            if not nodes.request_checkpoint(db, node):
                return False
        if node not in self._asked:
            log.info("asking %s for a checkpoint", node)
        self._asked[node] = time.monotonic()
        return True
