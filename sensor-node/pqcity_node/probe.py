"""Asks the server for its terms, and changes nothing there.

A sync that is granted starts an epoch, after which a running node's next sync looks like a clone's.
This one names no real KEM, so it is answered, signed, but never granted.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.sync import NO_KEM, Sync, Terms, open_terms, seal_sync

from .config import NodeConfig
from .credentials import Credentials
from .link import Link, open_link

WAIT_SECONDS = 20
RESEND_SECONDS = 5
GRACE_SECONDS = 5  # just after enrolment, the broker account is still in the making


class NoAnswer(PqcityError):
    pass


class Probe:
    """Over MQTT it takes the node's client id, so the node's lock must be held."""

    def __init__(self, credentials: Credentials, config: NodeConfig) -> None:
        self._credentials = credentials
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._link: Link = open_link(credentials.membership, config, self._frames.put, lambda: None)

    def connect(self) -> str:
        """What is wrong with the link, if anything."""
        for elapsed in _seconds_waited():
            problem = self._link.problem
            temporary = problem.endswith("yet") or (
                "account" in problem and elapsed < GRACE_SECONDS
            )
            if self._link.ready or (problem and not temporary):
                break
            time.sleep(0.05)
        return "" if self._link.ready else self._link.problem

    def terms(self) -> Terms:
        known, identity = self._credentials.membership, self._credentials.identity
        nonces: list[bytes] = []
        for elapsed in _seconds_waited():
            if elapsed >= RESEND_SECONDS * len(nonces):
                nonces.append(os.urandom(16))
                sync = Sync(
                    known.node, known.root.key.fingerprint, nonces[-1], os.urandom(16), 0,
                    identity.public, NO_KEM, b"", 0, "",
                )  # fmt: skip
                self._link.send(seal_sync(sync, identity, identity))
            if self._link.problem:
                raise NoAnswer(self._link.problem)
            with suppress(Empty):
                frame = self._frames.get(timeout=0.05)
                with suppress(Refused):
                    return open_terms(frame, known.node, nonces, known.root)[0]
                raise PqcityError(_why_refused(frame))
        raise NoAnswer(f"no answer from the server in {WAIT_SECONDS} s")

    def close(self) -> None:
        self._link.close()


def _seconds_waited() -> Iterator[float]:
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < WAIT_SECONDS:
        yield elapsed


def _why_refused(frame: bytes) -> str:
    reason = None
    with suppress(Refused):
        reason = hinted_reason(frame)
    if not reason:
        return "The answer is not signed by this node's server. Check the address and the network."
    if reason in ("busy", "too-many-syncs"):
        return f"The server cannot answer just now ({reason}). See its log, and try again."
    return (
        f"The server does not know this identity ({reason}): it was restored from an earlier "
        "backup, or is another server. Get a token from `pqcity server invite --replace`, and "
        "enrol with --again."
    )
