"""Which broker the server uses, and the start of its own Mosquitto."""

import logging
import os
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from pqcity_broker import accounts, mosquitto, tls
from pqcity_broker.supervisor import Supervised
from pqcity_core import machine
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account

from ..config import ServerConfig
from . import http

log = logging.getLogger(__name__)


class Broker(NamedTuple):
    ours: Account  # the account that `[broker]` names, or the administrator's
    public: Account  # where nodes reach it
    own: mosquitto.Installation | None


def choose_broker(
    folder: Path, config: ServerConfig, password_of: Callable[[str], str]
) -> Broker | None:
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
        ours = Account(local, config.mqtt_port, mosquitto.ADMIN, password, pem)
    else:
        log.warning("No Mosquitto was found, so nodes will use HTTP. %s", mosquitto.HOW_TO_INSTALL)
        return None
    return Broker(ours, Account(*place, certificate=pem), own)


def start_own_broker(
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
    if pair and os.geteuid() == 0:
        log.warning("The server and its Mosquitto face the network as root. Use another user.")
    return mosquitto.start(
        broker.own,
        home,
        config.listen,
        config.mqtt_port,
        broker.ours.password,
        pair,
        lambda: accounts.creating(password, fleet()),
    )


def read_certificate(path: Path, mend: str) -> str:
    try:
        pem = path.read_text("utf-8-sig")
        ssl.create_default_context(cadata=pem or "empty")
    except (OSError, ValueError, TypeError):
        raise PqcityError(f"{path} is missing or holds no PEM certificate. {mend}") from None
    return pem


def _tls(folder: Path, config: ServerConfig) -> tuple[Path, Path] | None:
    return None if machine.is_loopback(config.listen) else tls.certificate(folder / "keys")
