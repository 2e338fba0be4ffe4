"""Which broker the server uses, and its link to it."""

import logging
import os
import ssl
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pqcity_broker import accounts, mosquitto, tls
from pqcity_broker.supervisor import Supervised
from pqcity_core import machine
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, down_topic, node_in

from .. import registry
from ..config import ServerConfig
from ..ingest.loop import Ingest
from ..keys.roots import Roots
from . import http
from .inbox import Arrival

log = logging.getLogger(__name__)
FLOOD_FRAMES, FLOOD_SECONDS = 2000, 10  # unanswered; an honest node stays below a tenth of it
FRAME_BYTES = 100_000  # a larger one counts as several
_LOCAL = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Broker(NamedTuple):
    ours: Account  # the account that `[broker]` names, or the administrator's
    public: Account  # where nodes reach it
    own: mosquitto.Installation | None


def choose(folder: Path, config: ServerConfig, roots: Roots) -> Broker | None:
    named, own = config.broker, None
    if not named.enabled:
        return None
    if named.host:
        pem = _certificate(folder / named.certificate) if named.certificate else None
        ours = Account(named.host, named.port, named.username, named.password, pem)
        host = config.host if machine.is_loopback(named.host) else named.host
        if not (pem or machine.is_loopback(named.public_host or host)):
            log.warning("[broker] names no `certificate`, so account passwords travel in the clear")
    elif not named.accounts:
        raise PqcityError("`accounts = false` is for a broker of your own. Give [broker] a `host`.")
    elif own := mosquitto.find():
        pem = pair[0].read_text() if (pair := _tls(folder, config)) else None
        local, password = _LOCAL.get(config.listen, config.listen), roots.password(mosquitto.ADMIN)
        if pem and os.geteuid() == 0:
            log.warning("The server and its Mosquitto face the network as root. Use another user.")
        ours, host = Account(local, config.mqtt_port, mosquitto.ADMIN, password, pem), config.host
    else:
        log.warning("No Mosquitto was found, so nodes will use HTTP. %s", mosquitto.HOW_TO_INSTALL)
        return None
    public = Account(named.public_host or host, named.public_port or ours.port, certificate=pem)
    return Broker(ours, public, own)


def start_own(folder: Path, config: ServerConfig, broker: Broker) -> Supervised:
    assert broker.own and broker.ours.password
    http.bind(config.listen, config.mqtt_port, "mqtt_port").close()
    home, pair = folder.resolve() / "broker", _tls(folder.resolve(), config)
    password, others = broker.ours.password, partial(_standing_accounts, folder)
    return mosquitto.start(
        broker.own, home, config.listen, config.mqtt_port, password, pair, others
    )


def _standing_accounts(folder: Path) -> list[mosquitto.Command]:
    """Empty if the registry cannot be read just now; accounts are then made one by one."""
    try:
        with registry.open_database(folder, read_only=True) as db:
            nodes = db.rows("SELECT name, identity FROM node WHERE revoked IS NULL")
        roots = Roots(folder)
    except PqcityError:
        return []
    passwords = {name: roots.password(name, identity) for name, identity in nodes}
    return accounts.creating(roots.password(accounts.SERVER), passwords)


def connect(
    stack: ExitStack, config: ServerConfig, roots: Roots, broker: Broker, ingest: Ingest
) -> MqttClient:
    """Feeds the inbox from the nodes' topics and, unless told not to, keeps their accounts."""
    account, keeper, floods = broker.ours, None, _Floods()
    if config.broker.accounts:
        password = roots.password(accounts.SERVER)
        keeper = stack.enter_context(closing(accounts.Accounts(account, password)))
        ingest.on_fleet = keeper.want
        account = structs.replace(account, username=accounts.SERVER, password=password)

    def reply(node: str, weight: int, answer: bytes) -> None:
        floods.answered(node, weight)
        client.publish(down_topic(node), answer)

    def received(topic: str, frame: bytes) -> None:
        if node := node_in(topic):
            weight = 1 + len(frame) // FRAME_BYTES
            if floods.arrived(node, weight) and keeper:
                keeper.suspend(node)
            ingest.inbox.put(node, Arrival(frame, "mqtt", partial(reply, node, weight), node))

    topic = accounts.SHARED_UP if config.database else accounts.ALL_UP
    client = MqttClient(
        account, f"{accounts.SERVER}-{os.urandom(6).hex()}", [topic], received, eager=True
    )
    stack.enter_context(closing(client)).start()
    return client


class _Floods:
    """All nodes share the broker's queue to the server, and only the broker can stop one from
    filling it. The topic shows whose account sent a frame, whatever the frame claims.

    Two threads count without a lock: a count that is off by a few changes nothing.
    """

    def __init__(self) -> None:
        self._unanswered: Counter[str] = Counter()
        self._until = 0.0

    def arrived(self, node: str, weight: int) -> bool:
        """Whether the node is flooding."""
        if (now := time.monotonic()) > self._until:
            self._unanswered, self._until = Counter(), now + FLOOD_SECONDS
        self._unanswered[node] += weight
        return self._unanswered[node] > FLOOD_FRAMES

    def answered(self, node: str, weight: int) -> None:
        self._unanswered[node] -= weight


def _certificate(path: Path) -> str:
    try:
        pem = path.read_text("utf-8-sig")
        ssl.create_default_context(cadata=pem or "empty")
    except (OSError, ValueError, TypeError):
        raise PqcityError(
            f"{path} is missing or holds no PEM certificate. Mend `certificate` under [broker]."
        ) from None
    return pem


def _tls(folder: Path, config: ServerConfig) -> tuple[Path, Path] | None:
    return None if machine.is_loopback(config.listen) else tls.certificate(folder / "keys")
