"""A Mosquitto that holds a whole fleet's accounts, and what one further account costs it."""

import os
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from msgspec import structs

from pqcity_broker import accounts, mosquitto
from pqcity_broker.mosquitto import Command
from pqcity_core import machine
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, client_name, down_topic, up_topic

PRIVILEGED = "bench"  # may speak for every node, and for the server
CONNECT_SECONDS = 120
TRIES = 3


@contextmanager
def broker(folder: Path, nodes: Sequence[str], prefix: str = client_name("")) -> Iterator[Account]:
    """Gives the privileged account. All accounts have its password."""
    if not (installed := mosquitto.find()):
        raise PqcityError(f"This needs Mosquitto. {mosquitto.HOW_TO_INSTALL}")
    (port,), password = machine.free_ports(1), os.urandom(16).hex()
    topics = {prefix + node: ([up_topic(node)], [down_topic(node)]) for node in nodes}
    topics[PRIVILEGED] = (["pqcity/#"], ["pqcity/#", accounts.SHARED_UP])
    mosquitto.write_admin(folder, password, lambda: _commands(topics, password))
    with closing(mosquitto.start(installed, folder, "127.0.0.1", port, password)):
        yield Account("127.0.0.1", port, PRIVILEGED, password)


def account_seconds(folder: Path, held: int) -> float:
    """From the server's asking for a node's account until it connects, with `held` others there."""
    others = [str(number) for number in range(held)]
    with broker(folder, others, "other-") as account:  # the server leaves such names alone
        password, wanted, times = account.password or "", {}, []
        admin = structs.replace(account, username=mosquitto.ADMIN)
        with closing(accounts.Accounts(admin, password)) as keeper:
            for node in map(str, range(1 + TRIES)):
                wanted[node], began, ready = password, time.monotonic(), Event()
                keeper.want(wanted)
                own = structs.replace(account, username=client_name(node))
                client = MqttClient(
                    own, client_name(node), [down_topic(node)], print, ready.set, eager=True
                )
                with closing(client):
                    client.start()
                    if not ready.wait(CONNECT_SECONDS):
                        raise PqcityError(f"A new account did not work ({client.problem}).")
                    times.append(time.monotonic() - began)
                time.sleep(times[-1])  # each comes to a broker at rest
    return statistics.median(times[1:])  # the first includes the broker's start


def _commands(topics: dict[str, tuple[list[str], list[str]]], password: str) -> list[Command]:
    """`topics` has, for each account, those on which it may send and those that it may receive."""
    commands: list[Command] = []
    for name, (send, receive) in topics.items():
        rights = [("publishClientSend", topic) for topic in send]
        rights += [(k, t) for t in receive for k in ("publishClientReceive", "subscribePattern")]
        acls = [{"acltype": kind, "topic": topic, "allow": True} for kind, topic in rights]
        commands.append({"rolename": name, "acls": acls})
        commands.append({"username": name, "password": password, "roles": [{"rolename": name}]})
    return commands
