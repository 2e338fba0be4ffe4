"""A link that follows the server from one address to another.

It tries the announced address until that proves itself, and now and then the addresses that the
node has left. `uplink.addresses` decides what comes of an answer.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field
from threading import Thread
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.sync import Terms
from pqcity_core.rate import Bucket

from ..inputs.base import hosts
from ..uplink import addresses
from ..uplink.addresses import Situation
from ..uplink.credentials import Address, Credentials
from ..uplink.link import MqttLink, OnFrame, open_link, request_client
from ..uplink.probe import Probe
from ..uplink.sender import Sender
from ..uplink.settings import BrokerConfig, UplinkSettings

log = logging.getLogger(__name__)
T = TypeVar("T")
SILENT_SECONDS = 10
CONNECT_SECONDS = 10
# The shortest and longest waits between tries. Between them, a try waits for as long as the
# address has been tried, or the present one has been silent.
ANNOUNCED, ANNOUNCED_IN_SILENCE = (2, 600), (2, 20)
EARLIER, EARLIER_IN_SILENCE = (600, 86_400), (SILENT_SECONDS, 600)


@dataclass
class _Tries:
    first: float
    last: float
    # A probe costs some 13 kB, so an address that is open and will not do gets only a few.
    probes: Bucket = field(default_factory=lambda: Bucket(burst=5, per_second=1 / 3600))
    probes_in_silence: Bucket = field(default_factory=lambda: Bucket(burst=10, per_second=1 / 600))

    def allowance(self, is_silent: bool) -> Bucket:
        return self.probes_in_silence if is_silent else self.probes


@dataclass
class _Visit:
    address: Address
    config: UplinkSettings  # with the transport to try
    present: Situation
    is_open: Future[bool | None]
    terms: Future[Terms | None] | None = None


class MovingLink:
    def __init__(
        self,
        credentials: Credentials,
        sender: Sender,
        on_frame: OnFrame,
        on_ready: Callable[[], None],
    ) -> None:
        self._credentials, self._sender, self._config = credentials, sender, sender.config
        self._on_frame, self._on_ready = on_frame, on_ready
        self._link = open_link(credentials.membership, self._config, on_frame, on_ready)
        self._is_paused = False
        self._tries: dict[bytes, _Tries] = {}
        self._visit: _Visit | None = None
        self._well: float | None = None  # when the present address last left nothing unanswered

    @property
    def is_pushed_to(self) -> bool:
        return isinstance(self._link, MqttLink)

    @property
    def ready(self) -> bool:
        return self._link.ready and not self._is_paused

    @property
    def problem(self) -> str:
        return "" if self._is_paused else self._link.problem

    @property
    def busy(self) -> bool:
        return self._link.busy

    @property
    def largest_frame(self) -> int:
        return self._link.largest_frame

    def send(self, *frames: bytes) -> None:
        self._link.send(*frames)

    def reconnect(self) -> None:
        self._link.reconnect()

    def close(self) -> None:
        self._link.close()

    def tick(self, now: float) -> None:
        if self._well is None or (self.ready and not self._sender.waiting):
            self._well = now
        self._well = max(self._well, self._sender.answered or self._well)
        if not (visit := self._visit):
            self._begin_due_visit(now, now - self._well)
        elif visit.terms and visit.terms.done():
            self._end_visit(visit, visit.terms.result(), now)
        elif not visit.terms and visit.is_open.done():
            self._probe(visit, now)

    def _begin_due_visit(self, now: float, silence: float) -> None:
        known, is_silent = self._credentials.membership, silence >= SILENT_SECONDS
        wanted = addresses.awaited(known)
        others = [each for each in known.earlier if not (wanted and each.is_same(wanted))]
        candidates = {each.key: each for each in ([wanted] if wanted else []) + others[::-1]}
        self._tries = {key: self._tries.get(key) or _Tries(now, now) for key in candidates}
        for address in sorted(candidates.values(), key=lambda each: self._tries[each.key].last):
            tries, is_wanted = self._tries[address.key], address is wanted
            wait = _within(tries.last - tries.first, ANNOUNCED if is_wanted else EARLIER)
            if is_silent:
                in_silence = ANNOUNCED_IN_SILENCE if is_wanted else EARLIER_IN_SILENCE
                wait = min(wait, _within(silence / 2, in_silence))
            is_due = now >= tries.last + wait and tries.allowance(is_silent).take(now, 0)
            if is_due and not addresses.is_pinned(known, address, self._config):
                config, tries.last = self._config_for(address), now
                present = Situation(is_silent, self._sender.session.receipted()[0])
                is_open = _in_background(_is_open, address, config, _barred(known.address))
                self._visit = _Visit(address, config, present, is_open)
                return

    def _config_for(self, address: Address) -> UplinkSettings:
        """If the broker stays, it is the URL that must prove itself."""
        present = self._credentials.membership.broker
        if present and address.broker == present and addresses.uses_broker(address, self._config):
            return UplinkSettings(transport="http")
        own = self._config.broker
        account = BrokerConfig(username=own.username, password=own.password)
        return UplinkSettings(transport=self._config.transport, broker=account)

    def _probe(self, visit: _Visit, now: float) -> None:
        """Both addresses may lead to one broker, which takes one connection for each node."""
        if not visit.is_open.result():
            self._visit = None
            return
        self._tries[visit.address.key].allowance(visit.present.is_silent).take(now)
        if self.is_pushed_to and addresses.uses_broker(visit.address, visit.config):
            self._is_paused = True
            self._link.close()
        visit.terms = _in_background(_terms, self._credentials, visit.address, visit.config)

    def _end_visit(self, visit: _Visit, terms: Terms | None, now: float) -> None:
        known, to, config = self._credentials.membership, visit.address, self._config
        present = visit.present
        if self._is_paused and not present.is_silent:
            self._well = now
        elif self._well is not None and now - self._well < SILENT_SECONDS:
            present = present._replace(is_silent=False)
        if terms and addresses.should_change(known, config, to, terms, present):
            log.info("changing over from %s to %s, which has proved the root", known.url, to.url)
            addresses.change_to(self._credentials, to, terms)
            self._sender.start_over()
            self._well = now
            self._reopen()
        elif self._is_paused:
            self._reopen()
        if not terms:
            log.warning("%s is open, but has not proved that it is this node's server", to.url)
        self._visit = None

    def _reopen(self) -> None:
        self._link.close()
        known = self._credentials.membership
        self._link = open_link(known, self._config, self._on_frame, self._on_ready)
        self._is_paused = False


def _within(seconds: float, bounds: tuple[int, int]) -> float:
    return min(max(seconds, bounds[0]), bounds[1])


def _barred(present: Address) -> hosts.Barred:
    """A server cannot send a node to what only the node can reach, unless it is there itself."""
    kind = hosts.kind_of(urlsplit(present.url).hostname or "")
    kinds: hosts.Barred = ("loopback", "link-local")
    return tuple(each for each in kinds if each != kind)


def _is_open(address: Address, config: UplinkSettings, barred: hosts.Barred) -> bool:
    """Costs a few packets."""
    with suppress(OSError):  # only a proxy may know the name
        hosts.resolve(urlsplit(address.url).hostname or "", 0, barred)
    if not addresses.uses_broker(address, config):
        with closing(request_client(address.url, address.coap_port, config)) as client:
            return client.reachable()
    if broker := address.broker:
        hosts.connect(broker.host, broker.port, barred, CONNECT_SECONDS).close()
    return bool(broker)


def _terms(credentials: Credentials, address: Address, config: UplinkSettings) -> Terms | None:
    there = structs.replace(credentials.membership, **structs.asdict(address))
    with closing(Probe(credentials, config, there)) as probe:
        return None if probe.connect() else probe.terms()


def _in_background(work: Callable[..., T], *arguments: object) -> Future[T | None]:
    """The result is None if the address is no good. A stop of the node does not wait for it."""
    future = Future[T | None]()

    def run() -> None:
        result = None
        try:
            with suppress(PqcityError, OSError, ValueError):
                result = work(*arguments)
        finally:
            future.set_result(result)

    Thread(target=run, name="visit", daemon=True).start()
    return future
