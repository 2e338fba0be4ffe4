"""Which broker the server uses, and its link to it."""

import logging
import os
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pqcity_broker import accounts, mosquitto, tls
from pqcity_broker.supervisor import Supervised
from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, down_topic, node_in

from . import http
from .config import ServerConfig
from .ingest.inbox import Arrival
from .ingest.loop import Ingest
from .keys.roots import Roots

log = logging.getLogger(__name__)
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
        pem = (folder / named.certificate).read_text() if named.certificate else None
        ours = Account(named.host, named.port, named.username, named.password, pem)
        host = config.host if machine.is_loopback(named.host) else named.host
        if not (pem or machine.is_loopback(named.public_host or host)):
            log.warning("[broker] names no `certificate`, so account passwords travel in the clear")
    elif own := mosquitto.find():
        pem = pair[0].read_text() if (pair := _tls(folder, config)) else None
        local, password = _LOCAL.get(config.listen, config.listen), roots.password(mosquitto.ADMIN)
        ours, host = Account(local, config.mqtt_port, mosquitto.ADMIN, password, pem), config.host
    else:
        log.warning("No Mosquitto was found, so nodes will use HTTP. %s", mosquitto.HOW_TO_INSTALL)
        return None
    public = Account(named.public_host or host, named.public_port or ours.port, certificate=pem)
    return Broker(ours, public, own)


def start_own(folder: Path, config: ServerConfig, broker: Broker) -> Supervised:
    assert broker.own and broker.ours.password
    http.bind(config.listen, config.mqtt_port, "mqtt_port").close()
    home = folder.resolve() / "broker"
    text = mosquitto.configuration(
        home, broker.own.plugin, config.listen, config.mqtt_port, _tls(folder.resolve(), config)
    )
    files.write(home / "mosquitto.conf", text.encode())
    prepare = partial(mosquitto.write_admin, home, broker.ours.password)
    return Supervised("Mosquitto", [broker.own.program, "-c", home / "mosquitto.conf"], prepare)


def connect(
    stack: ExitStack, config: ServerConfig, roots: Roots, broker: Broker, ingest: Ingest
) -> MqttClient:
    """Feeds the inbox from the nodes' topics and, unless told not to, keeps their accounts."""
    account = broker.ours
    if config.broker.accounts:
        password = roots.password(accounts.SERVER)
        ingest.on_fleet = stack.enter_context(closing(accounts.Accounts(account, password))).want
        account = structs.replace(account, username=accounts.SERVER, password=password)

    def received(topic: str, frame: bytes) -> None:
        node = node_in(topic)
        reply = partial(client.publish, down_topic(node))
        ingest.inbox.put(node, Arrival(frame, "mqtt", reply, node))

    topic = accounts.SHARED_UP if config.database else accounts.ALL_UP
    client = MqttClient(
        account, f"{accounts.SERVER}-{os.urandom(6).hex()}", [topic], received, eager=True
    )
    stack.enter_context(closing(client)).start()
    return client


def _tls(folder: Path, config: ServerConfig) -> tuple[Path, Path] | None:
    return None if machine.is_loopback(config.listen) else tls.certificate(folder / "keys")
