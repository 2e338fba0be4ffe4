"""Which broker the server uses, and its link to it."""

import logging
import os
import ssl
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pqcity_broker import accounts, mosquitto, tls
from pqcity_broker.supervisor import Supervised
from pqcity_core import machine
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, down_topic, node_in

from ..config import ServerConfig
from . import http
from .inbox import Arrival, Inbox

log = logging.getLogger(__name__)
FLOOD_FRAMES, FLOOD_SECONDS = 2000, 10  # unanswered; an honest node stays below a tenth of it
FRAME_BYTES = 100_000  # a larger one counts as several
MAX_TOPICS = 100_000


class Broker(NamedTuple):
    ours: Account  # the account that `[broker]` names, or the administrator's
    public: Account  # where nodes reach it
    own: mosquitto.Installation | None


def choose(folder: Path, config: ServerConfig, password_of: Callable[[str], str]) -> Broker | None:
    named, own = config.broker, None
    if not (place := config.broker_place):
        return None
    if named.host:
        mend = "Mend `certificate` under [broker]."
        pem = read_certificate(folder / named.certificate, mend) if named.certificate else None
        ours = Account(named.host, named.port, named.username, named.password, pem)
        if not (pem or machine.is_loopback(place[0])):
            log.warning("[broker] names no `certificate`, so account passwords travel in the clear")
    elif not named.accounts:
        raise PqcityError("`accounts = false` is for a broker of your own. Give [broker] a `host`.")
    elif own := mosquitto.find():
        pem = pair[0].read_text() if (pair := _tls(folder, config)) else None
        local, password = machine.local_address(config.listen), password_of(mosquitto.ADMIN)
        if pem and os.geteuid() == 0:
            log.warning("The server and its Mosquitto face the network as root. Use another user.")
        ours = Account(local, config.mqtt_port, mosquitto.ADMIN, password, pem)
    else:
        log.warning("No Mosquitto was found, so nodes will use HTTP. %s", mosquitto.HOW_TO_INSTALL)
        return None
    return Broker(ours, Account(*place, certificate=pem), own)


def start_own(
    folder: Path,
    config: ServerConfig,
    broker: Broker,
    password: str,
    fleet: Callable[[], Mapping[str, str]],
) -> Supervised:
    """`password` is that of the server's account, and `fleet` gives each active node's."""
    assert broker.own and broker.ours.password
    http.bind(config.listen, config.mqtt_port, "mqtt_port").close()
    home, pair = folder.resolve() / "broker", _tls(folder.resolve(), config)
    return mosquitto.start(
        broker.own,
        home,
        config.listen,
        config.mqtt_port,
        broker.ours.password,
        pair,
        lambda: accounts.creating(password, fleet()),
    )


class Listener:
    """Feeds the inbox from the nodes' topics and, unless told not to, keeps their accounts.

    All nodes share the broker's queue to the server, and only the broker can stop one from filling
    it. So a node with too many unanswered frames loses its account for a while. The topic shows
    whose account sent a frame, whatever the frame claims. Two threads count those frames without a
    lock: a count that is off by a few changes nothing.
    """

    def __init__(self, config: ServerConfig, broker: Broker, password: str, inbox: Inbox) -> None:
        self._inbox, self._unanswered, self._counted_until = inbox, Counter[str](), 0.0
        self._sender_on = lru_cache(MAX_TOPICS)(self._find_sender)
        account, self.accounts = broker.ours, None
        if config.broker.accounts:
            self.accounts = accounts.Accounts(account, password)
            account = structs.replace(account, username=accounts.SERVER, password=password)
        topic = accounts.SHARED_UP if config.database else accounts.ALL_UP
        client_id = f"{accounts.SERVER}-{os.urandom(6).hex()}"
        self.client = MqttClient(account, client_id, [topic], self._received, eager=True)
        self.client.start()

    def push(self, node: str, frame: bytes) -> None:
        self.client.publish(down_topic(node), frame)

    def close(self) -> None:
        self.client.close()
        if self.accounts:
            self.accounts.close()

    def _received(self, topic: str, frames: list[bytes]) -> None:
        if not (sender := self._sender_on(topic)):
            return
        node, reply = sender
        if (now := time.monotonic()) > self._counted_until:
            self._unanswered, self._counted_until = Counter(), now + FLOOD_SECONDS
        arrivals, count = [Arrival(frame, "mqtt", reply, node) for frame in frames], len(frames)
        if max(map(len, frames)) >= FRAME_BYTES:
            for at, frame in enumerate(frames):
                count += (extra := len(frame) // FRAME_BYTES)
                arrivals[at] = Arrival(frame, "mqtt", partial(self._reply, node, extra), node)
        self._unanswered[node] += count
        if self._unanswered[node] > FLOOD_FRAMES and self.accounts:
            self.accounts.suspend(node)
        self._inbox.put(node, *arrivals)

    def _find_sender(self, topic: str) -> tuple[str, Callable[[bytes, int], None]] | None:
        return (node, partial(self._reply, node, 0)) if (node := node_in(topic)) else None

    def _reply(self, node: str, extra: int, answer: bytes, frames: int) -> None:
        self._unanswered[node] -= frames + extra
        if answer:
            self.push(node, answer)


def read_certificate(path: Path, mend: str) -> str:
    try:
        pem = path.read_text("utf-8-sig")
        ssl.create_default_context(cadata=pem or "empty")
    except (OSError, ValueError, TypeError):
        raise PqcityError(f"{path} is missing or holds no PEM certificate. {mend}") from None
    return pem


def _tls(folder: Path, config: ServerConfig) -> tuple[Path, Path] | None:
    return None if machine.is_loopback(config.listen) else tls.certificate(folder / "keys")
