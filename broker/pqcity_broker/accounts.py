"""Keeps the broker's accounts equal to what the registry wants, through dynamic security.

Each account has a role of the same name with literal topics. Accounts whose names do not start
with `pqcity-node-` belong to somebody else and are left alone.
"""

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, client_name, down_topic, up_topic

from .mosquitto import CONTROL

log = logging.getLogger(__name__)
SERVER = "pqcity-server"
ALL_UP = up_topic("+")
SHARED_UP = f"$share/pqcity/{ALL_UP}"
ANSWER_SECONDS = 20
ACCOUNTS_A_REQUEST = 20
_NODE = client_name("")
_HARMLESS = ("already exists", "not found")  # another worker came first

Command = dict[str, Any]


class Accounts:
    def __init__(self, admin: Account, server_password: str) -> None:
        self._server_password = server_password
        self._wanted: dict[str, str] | None = None
        self._held: dict[str, str] | None = None  # each account's tag, once listed
        self._work, self._connected, self._closing = Event(), Event(), False
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._client = MqttClient(
            admin,
            f"pqcity-admin-{os.urandom(6).hex()}",
            [f"{CONTROL}/response"],
            lambda _, answer: self._answers.put(answer),
            self._ready,
            eager=True,
        )
        self._client.start()
        Thread(target=self._run, name="accounts", daemon=True).start()

    def want(self, passwords: Mapping[str, str]) -> None:
        """`passwords` has every node that may connect."""
        self._wanted = {SERVER: self._server_password} | {
            client_name(node): password for node, password in passwords.items()
        }
        self._work.set()

    def close(self) -> None:
        self._closing = True
        self._work.set()
        self._client.close()

    def _ready(self) -> None:
        self._connected.set()
        self._answers.put(b"")  # ends any wait for an answer from the last connection
        self._work.set()

    def _run(self) -> None:
        while self._work.wait() and not self._closing:
            self._work.clear()
            if self._connected.is_set():
                self._connected.clear()
                self._held = None
            try:
                if self._wanted and self._client.ready:
                    self._reconcile(self._wanted)
            except (Empty, ValueError, KeyError):
                if not (self._connected.is_set() or self._closing):
                    log.error("the broker did not confirm its accounts; is dynamic security on?")
                self._held = None
                self._work.set()

    def _reconcile(self, wanted: dict[str, str]) -> None:
        if self._held is None:
            (listed,) = self._ask([{"command": "listClients", "verbose": True}])
            self._held = {
                client["username"]: client.get("textname", "")
                for client in listed["data"]["clients"]
                if client["username"].startswith(_NODE) or client["username"] == SERVER
            }
        held = self._held
        tags = {name: _tag(password) for name, password in wanted.items()}
        changed = [name for name in held if held[name] != tags.get(name)]
        changed += [name for name in wanted if name not in held]
        for start in range(0, len(changed), ACCOUNTS_A_REQUEST):
            commands = []
            for name in changed[start : start + ACCOUNTS_A_REQUEST]:
                if held.pop(name, None) is not None:
                    commands.append({"command": "deleteClient", "username": name})
                    commands.append({"command": "deleteRole", "rolename": name})
                if name in wanted:
                    commands += _create(name, wanted[name])
                    held[name] = tags[name]
            for answer in self._ask(commands):
                if "error" in answer and not answer["error"].endswith(_HARMLESS):
                    log.error("the broker refused %s: %s", answer["command"], answer["error"])

    def _ask(self, commands: list[Command]) -> list[Command]:
        """Answers to other administrators arrive on the same topic, so ours carry a mark."""
        mark = os.urandom(8).hex()
        marked = [command | {"correlationData": mark} for command in commands]
        self._client.publish(CONTROL, json.dumps({"commands": marked}).encode())
        while not self._connected.is_set():
            if answer := self._answers.get(timeout=ANSWER_SECONDS):
                answers: list[Command] = json.loads(answer)["responses"]
                if answers and answers[0].get("correlationData") == mark:
                    return answers
        raise Empty


def _create(name: str, password: str) -> list[Command]:
    client = {"username": name, "password": password, "textname": _tag(password)}
    if name == SERVER:
        send, receive, subscribe = down_topic("+"), ALL_UP, [ALL_UP, SHARED_UP]
    else:
        node = name.removeprefix(_NODE)
        send, receive, subscribe = up_topic(node), down_topic(node), [down_topic(node)]
        client["clientid"] = name  # so that it cannot take over another's connection
    rights = [("publishClientSend", send), ("publishClientReceive", receive)]
    rights += [("subscribeLiteral", topic) for topic in subscribe]
    acls = [{"acltype": kind, "topic": topic, "allow": True} for kind, topic in rights]
    return [
        {"command": "createRole", "rolename": name, "acls": acls},
        {"command": "createClient", "roles": [{"rolename": name}], **client},
    ]


def _tag(password: str) -> str:
    """Shows whether an account has this password, which is too random to find from its hash."""
    return hashlib.sha256(b"tag" + password.encode()).hexdigest()[:16]
