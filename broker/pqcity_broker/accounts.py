"""Keeps the broker's accounts equal to what the registry wants, through dynamic security.

Each account has a role of the same name with literal topics. Accounts whose names do not start
with `pqcity-node-` belong to somebody else and are left alone.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Mapping
from queue import Empty, SimpleQueue
from threading import Event, Thread

from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, client_name, down_topic, up_topic

from .mosquitto import CONTROL, Command

log = logging.getLogger(__name__)
SERVER = "pqcity-server"
ALL_UP = up_topic("+")
SHARED_UP = f"$share/pqcity/{ALL_UP}"
ANSWER_SECONDS = 20
RETRY_SECONDS = 5
MAX_UNREAD = 16
LISTED_A_REQUEST = 1000  # so that an answer fits a packet
SUSPENSION_SECONDS = 60
_NODE = client_name("")
_HARMLESS_ERRORS = ("already exists", "not found")  # another worker came first


class Accounts:
    def __init__(self, admin: Account, server_password: str) -> None:
        self._server_password = server_password
        self._wanted: dict[str, str] | None = None
        self._held: dict[str, str] | None = None  # each account's tag, once listed
        self._suspended: dict[str, float] = {}  # until when
        self._work, self._connected, self._closing = Event(), Event(), False
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._request_id = os.urandom(8).hex()
        self._client = MqttClient(
            admin,
            f"pqcity-admin-{os.urandom(6).hex()}",
            [f"{CONTROL}/response"],
            self._answered,
            self._ready,
            eager=True,
        )
        self._client.start()
        Thread(target=self._run, name="accounts", daemon=True).start()

    def want(self, passwords: Mapping[str, str]) -> None:
        """`passwords` has every node that may connect."""
        self._wanted = _by_account(self._server_password, passwords)
        self._work.set()

    def suspend(self, node: str) -> None:
        """Disconnects a node, and keeps it out for a while."""
        name, now = client_name(node), time.monotonic()
        if name in (self._wanted or ()) and self._suspended.get(name, 0) < now:
            log.warning("%s floods the broker, and is shut out for %d s", node, SUSPENSION_SECONDS)
            self._suspended[name] = now + SUSPENSION_SECONDS
            self._work.set()

    def close(self) -> None:
        self._closing = True
        self._work.set()
        self._client.close()

    def _answered(self, _: str, answers: list[bytes]) -> None:
        """Answers to other administrators come on the same topic, so ours carry an id."""
        for answer in answers:
            if self._request_id.encode() in answer and self._answers.qsize() < MAX_UNREAD:
                self._answers.put(answer)

    def _ready(self) -> None:
        self._connected.set()
        self._answers.put(b"")  # ends any wait for an answer from the last connection
        self._work.set()

    def _run(self) -> None:
        suspended: set[str] = set()
        while not self._closing:
            self._work.wait(1 if suspended else None)
            self._work.clear()
            now = time.monotonic()
            suspended = {name for name, until in self._suspended.copy().items() if until > now}
            if self._connected.is_set():
                self._connected.clear()
                self._held = None
            try:
                if self._wanted and self._client.ready and not self._closing:
                    self._reconcile({n: p for n, p in self._wanted.items() if n not in suspended})
            except Exception:  # no answer, or one of any shape at all
                if not (self._connected.is_set() or self._closing):
                    log.error("the broker did not confirm its accounts; is dynamic security on?")
                    time.sleep(RETRY_SECONDS)
                self._held = None
                self._work.set()

    def _reconcile(self, wanted: dict[str, str]) -> None:
        if self._held is None:
            self._held = {
                client["username"]: client.get("textname", "")
                for client in self._list()
                if client["username"].startswith(_NODE) or client["username"] == SERVER
            }
        held = self._held
        tags = {name: _password_tag(password) for name, password in wanted.items()}
        changed = [name for name in held if held[name] != tags.get(name)]
        changed += [name for name in wanted if name not in held]
        for name in changed:
            commands, began = [], time.monotonic()
            if held.pop(name, None) is not None:
                commands.append({"command": "deleteClient", "username": name})
                commands.append({"command": "deleteRole", "rolename": name})
            if name in wanted:
                commands += _create(name, wanted[name])
                held[name] = tags[name]
            for answer in self._ask(commands):
                if "error" in answer and not answer["error"].endswith(_HARMLESS_ERRORS):
                    log.error("the broker refused %s: %s", answer["command"], answer["error"])
            # Mosquitto 2.0 carries no frame while it rewrites its whole file for each command, so
            # frames get half of its time. A newer `want`, which may be a revocation, goes first.
            if self._work.wait(time.monotonic() - began):
                return

    def _list(self) -> list[Command]:
        clients: list[Command] = []
        while True:
            page = {"verbose": True, "count": LISTED_A_REQUEST, "offset": len(clients)}
            (answer,) = self._ask([{"command": "listClients", **page}])
            clients += answer["data"]["clients"]
            if len(answer["data"]["clients"]) < LISTED_A_REQUEST:
                return clients

    def _ask(self, commands: list[Command]) -> list[Command]:
        self._request_id = request_id = os.urandom(8).hex()
        marked = [command | {"correlationData": request_id} for command in commands]
        self._client.publish(CONTROL, json.dumps({"commands": marked}).encode())
        while not self._connected.is_set():
            if answer := self._answers.get(timeout=ANSWER_SECONDS):
                answers: list[Command] = json.loads(answer)["responses"]
                if answers and answers[0].get("correlationData") == request_id:
                    return answers
        raise Empty


def creating(server_password: str, passwords: Mapping[str, str]) -> list[Command]:
    """The commands that make every account from nothing."""
    accounts = _by_account(server_password, passwords).items()
    return [command for account in accounts for command in _create(*account)]


def _by_account(server_password: str, passwords: Mapping[str, str]) -> dict[str, str]:
    return {SERVER: server_password} | {client_name(n): secret for n, secret in passwords.items()}


def _create(name: str, password: str) -> list[Command]:
    client = {"username": name, "password": password, "textname": _password_tag(password)}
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


def _password_tag(password: str) -> str:
    """Shows whether an account has this password, which is too random to find from its hash."""
    return hashlib.sha256(b"tag" + password.encode()).hexdigest()[:16]
