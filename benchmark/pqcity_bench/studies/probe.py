"""A node that sends one message at a time and waits for its receipt.

Keys, sync, sealing and transports are the running node's own. There is no outbox: a message that
is lost fails its measurement, and the node's backlog is left alone.
"""

import os
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic, perf_counter_ns, sleep
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import structs

from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, Codec
from pqcity_core.protocol.frames import Reason, Refused, Type, decode
from pqcity_core.protocol.receipt import Outcome, hinted_reason, reference_in
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.settings import config
from pqcity_node.uplink.credentials import LOCK, Credentials
from pqcity_node.uplink.link import Link, open_link
from pqcity_node.uplink.session import Session

from .. import workload
from .isolate import Failed

SOURCE = "benchmark"
_CONNECT_SECONDS = 15
_ANSWER_SECONDS = 60
_RETRY_SECONDS = 0.5
_TICK_SECONDS = 0.05


class Trip(NamedTuple):
    ns: int
    """From the start of sealing until the receipt is checked."""
    steps: tuple[int, ...]
    frame_bytes: int
    receipt_bytes: int
    kem_backend: str
    signature_backend: str


class Probe:
    def __init__(self, folder: Path, device: str) -> None:
        self._credentials = Credentials(folder)
        if not (lock := files.lock(folder / LOCK)):
            raise PqcityError(f"a node is running in {folder}: enrol another for benchmarks")
        self._lock = lock
        self._config = config.load(folder, device=device, mode="message")
        self._session = Session(self._credentials, self._config)
        self._links: dict[str, Link] = {}
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._suites: dict[tuple[str, str], message.Suite] = {}
        self._sequence = 0
        self._waiting_since: float | None = None
        host = urlsplit(self._config.server or self._credentials.membership.url).hostname or ""
        self.server = "loopback" if machine.is_loopback(host) else host

    def lacks(self, transport: str) -> str:
        no_broker = transport == "mqtt" and not self._credentials.membership.broker
        return "the server has no broker: install Mosquitto there" if no_broker else ""

    def sync(self, kem: str, signature: str, transport: str) -> str:
        """Gives the server's refusal, if it signed one. A pair stays usable after the next."""
        if (kem, signature) in self._suites:
            return ""
        session, link = self._session, self._link(transport)
        session.configure(structs.replace(self._config, kem=kem, signature=signature))
        while not (session.suite or session.refusal):
            if frame := session.poll(monotonic()):
                link.send(frame)
            answer = self._next(link)
            if reason := hinted_reason(answer):
                if reason not in (Reason.BUSY, Reason.TOO_MANY_SYNCS):
                    raise PqcityError(f"the server refuses this node ({reason}): enrol it again")
                sleep(_RETRY_SECONDS)  # the node's own back-off would waste much longer
                session.reconnected()
            with suppress(Refused):
                if answer.startswith(Type.TERMS.prefix):
                    session.receive(answer, monotonic())
        if session.suite:
            self._suites[kem, signature] = session.suite
        return session.refusal or ""

    def send(self, kem: str, signature: str, transport: str, compression: bool) -> Trip:
        link, suite = self._link(transport), self._suites[kem, signature]
        suite = suite._replace(codec=Codec("zstd" if compression else "none"))
        # New readings each time, or the server would weigh each against all its earlier copies.
        texts = workload.observations(start=self._sequence * workload.PAYLOAD_OBSERVATIONS)
        records = [Record(Kind.READING, "bikes", text) for text in texts]
        self._sequence += 1
        batch = Batch(SOURCE, suite.epoch, self._sequence, os.urandom(16), records)
        start = perf_counter_ns()
        sealed = message.seal(batch, suite, message.TIMED_RECEIPT)
        link.send(sealed.frame)
        answer = b""
        while reference_in(answer) != sealed.ticket.reference:
            answer = self._next(link)
        try:
            receipt = sealed.ticket.open(answer)
            elapsed = perf_counter_ns() - start
            if receipt.outcome is not Outcome.STORED:
                raise Failed("the server rejected the batch")
            theirs = decode(receipt.extra, message.ServerSteps)
        except Refused as refused:
            raise Failed(f"no receipt ({hinted_reason(answer) or refused.reason})") from None
        ours = sealed.steps
        steps = (*structs.astuple(ours)[:4], *theirs)
        sizes = len(sealed.frame), len(answer)
        return Trip(elapsed, steps, *sizes, ours.kem_backend, ours.signature_backend)

    def close(self) -> None:
        for link in self._links.values():
            link.close()
        self._lock.close()

    def _link(self, transport: str) -> Link:
        if transport not in self._links:
            chosen = structs.replace(self._config, transport=transport)
            known = self._credentials.membership
            self._links[transport] = open_link(known, chosen, self._frames.put, lambda: None)
        link, deadline = self._links[transport], monotonic() + _CONNECT_SECONDS
        while not link.ready:
            if monotonic() > deadline:
                raise _unreachable(link.problem)
            sleep(_TICK_SECONDS)
        return link

    def _next(self, link: Link) -> bytes:
        """The next frame, or nothing if none comes soon. A server that is gone ends the run."""
        since = self._waiting_since = self._waiting_since or monotonic()
        with suppress(Empty):
            frame, self._waiting_since = self._frames.get(timeout=_TICK_SECONDS), None
            return frame
        if link.problem or monotonic() > since + _ANSWER_SECONDS:
            raise _unreachable(link.problem or "is it running?")
        return b""


def _unreachable(why: str) -> PqcityError:
    return PqcityError(f"no answer from the server ({why}): run the command again to resume")
