"""Asks the server for its terms, and changes nothing there.

A sync that is granted starts an epoch, after which a running node's next sync looks like a clone's.
This one names no real KEM, so it is answered, signed, but never granted.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.limits import PROTOCOL
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.sync import NO_KEM, Sync, Terms, Trouble, open_terms, seal_sync

from .credentials import Credentials, Membership
from .link import Link, open_link
from .settings import UplinkSettings

WAIT_SECONDS = 20
RESEND_SECONDS = 5
GRACE_SECONDS = 5  # just after enrolment, the broker account is still in the making


class NoAnswer(PqcityError):
    pass


class Question:
    """The frames of a probe, whatever carries them."""

    def __init__(self, credentials: Credentials, trouble: Trouble | None = None) -> None:
        self._credentials, self._trouble = credentials, trouble or ""
        self._nonces: deque[bytes] = deque(maxlen=8)

    def frame(self) -> bytes:
        known, identity = self._credentials.membership, self._credentials.identity
        self._nonces.append(nonce := os.urandom(16))
        sync = Sync(
            node=known.node,
            root=known.root.key.fingerprint,
            nonce=nonce,
            run=os.urandom(16),
            epoch=0,
            signing_key=identity.public,
            kem=NO_KEM,
            kem_key=b"",
            kem_key_bytes=0,
            device="",
            protocol=PROTOCOL,
            trouble=self._trouble,
            follows="",
            handover=self._credentials.handover(nonce),
        )
        return seal_sync(sync, identity, identity)

    def terms(self, answer: bytes) -> Terms:
        """Raises `Refused` unless they are authentic."""
        known, identity = self._credentials.membership, self._credentials.identity.public.id
        return open_terms(answer, known.node, self._nonces, known.root, identity)[0]


class Probe:
    """Over MQTT it takes the node's client id, so the node's lock must be held."""

    def __init__(
        self, credentials: Credentials, config: UplinkSettings, there: Membership | None = None
    ) -> None:
        """`there` has another address than the node's present one."""
        self._credentials, known = credentials, there or credentials.membership
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._link: Link = open_link(known, config, self._frames.put, lambda: None)

    def connect(self) -> str:
        """What is wrong with the link, if anything."""
        for elapsed in _seconds_waited(WAIT_SECONDS):
            problem = self._link.problem
            temporary = problem.endswith("yet") or (
                is_account_refused(problem) and elapsed < GRACE_SECONDS
            )
            if self._link.ready or (problem and not temporary):
                break
            time.sleep(0.05)
        return "" if self._link.ready else self._link.problem

    def terms(self, trouble: Trouble | None = None, seconds: float | None = None) -> Terms:
        question, sent, seconds = Question(self._credentials, trouble), 0, seconds or WAIT_SECONDS
        for elapsed in _seconds_waited(seconds):
            if elapsed >= RESEND_SECONDS * sent:
                sent += 1
                self._link.send(question.frame())
            if self._link.problem:
                raise NoAnswer(self._link.problem)
            with suppress(Empty):
                frame = self._frames.get(timeout=0.05)
                with suppress(Refused):
                    return question.terms(frame)
                raise PqcityError(_why_refused(frame))
        raise NoAnswer(f"no answer from the server in {seconds} s")

    def close(self) -> None:
        self._link.close()


def is_account_refused(problem: str) -> bool:
    """`problem` is a link's."""
    return "the account" in problem


def _seconds_waited(longest: float) -> Iterator[float]:
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < longest:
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
