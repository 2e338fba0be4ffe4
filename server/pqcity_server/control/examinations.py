"""The server's side of `server logs` and `server doctor NODE`.

The command and the running server meet in the database. An answer lies there sealed under a key
from the server's folder, so whoever can read or write the database can neither read nor forge one.
"""

import os
from contextlib import suppress
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.examination import Answer, Request, Result, Subject
from pqcity_core.protocol.frames import Refused, decode, encode
from pqcity_core.protocol.keys import DEFAULT_CIPHER, ZERO_NONCE, Purpose, decrypt, derive
from pqcity_core.protocol.settings import SALT_BYTES
from pqcity_core.protocol.sync import Sync

from ..store import Database, examinations, nodes
from ..store.examinations import Examination
from . import trial_orders
from .authority import Authority
from .kem import DAY
from .registry import unknown_node
from .sync_prompts import SyncPrompts

KEPT_SECONDS = DAY
FRESH_SECONDS = 3600  # an answer that nobody waited for is still shown for this long
TELL_AGAIN_SECONDS = 60
_OLD_RELEASE = "Its release of pqcity is too old to be examined. Upgrade it."
_NO_TEXT = {
    Result.REFUSED.value: "It refuses: its node.toml has remote_examination = false.",
    Result.TOO_OFTEN.value: "It has been asked too often, and now answers once in ten minutes.",
    Result.UNKNOWN.value: _OLD_RELEASE,
}


class Asked(NamedTuple):
    name: str
    node: int
    id: bytes
    seconds: float  # in which the node should hear of it


class Reply(NamedTuple):
    result: str
    lines: list[str]  # with nothing that could steer a terminal
    age: float  # in seconds


def ask(authority: Authority, db: Database, name: str, subject: Subject, lines: int) -> Asked:
    """Takes up an earlier request of the same kind, if that is open or was lately answered."""
    if nodes.id_of(db, name) is None:
        raise unknown_node(name)
    with db.transaction():
        nodes.lock(db, [name])
        node, due, cause = trial_orders.invitation(db, name, 0, _OLD_RELEASE)
        request = Request(os.urandom(16), subject, lines)
        for each in examinations.of_node(db, node):
            is_stale = each.answer and authority.clock.age(each.elapsed) > FRESH_SECONDS
            if (each.subject, each.lines) == (subject, lines) and not is_stale:
                if each.answer:
                    return Asked(name, node, each.id, 0)
                request = each.request
        if due is None:
            raise PqcityError(f"{name} cannot be examined. {cause}")
        examinations.add(db, node, request, authority.clock.stamp())
        nodes.ask_to_sync(db, [node])
    return Asked(name, node, request.id, due)


def take_reply(authority: Authority, db: Database, asked: Asked) -> Reply | None:
    """None while the request is open. An answer is removed as it is taken."""
    held = next((e for e in examinations.of_node(db, asked.node) if e.id == asked.id), None)
    if not held:
        raise PqcityError(f"Another command has taken over the request to {asked.name}. Ask again.")
    if not held.answer:
        return None
    examinations.remove(db, asked.node, asked.id)
    try:
        answer = _open(authority, asked.name, held)
    except Refused:
        raise PqcityError("The answer was altered in the database. Ask again.") from None
    if cause := _NO_TEXT.get(answer.result):
        raise PqcityError(f"{asked.name} cannot be examined. {cause}")
    text = answer.text.decode(errors="replace")
    lines = ["".join(c if c.isprintable() else " " for c in line) for line in text.split("\n")]
    return Reply(answer.result, lines if text else [], authority.clock.age(held.elapsed))


def exchange(
    authority: Authority, db: Database, node: int, sync: Sync, *, on_channel: bool
) -> Request | None:
    """Inside the transaction that grants `sync`. Stores its answer, and gives the next request."""
    waiting = []
    for each in examinations.of_node(db, node):
        answer = sync.answer if on_channel and sync.answer and sync.answer.id == each.id else None
        if each.answer:
            continue
        if answer or not sync.examinable:
            sealed = _seal(authority, sync.node, answer or Answer(each.id, Result.UNKNOWN))
            examinations.note_answer(db, node, each.id, sealed, authority.clock.stamp())
        else:
            with suppress(Refused):  # or a row that was tampered with would spoil the terms
                waiting.append(decode(encode(each.request), Request))
    return waiting[0] if waiting else None


class Examinations:
    """Asks nodes with an open request to sync, and removes what nobody has come back for."""

    def __init__(self, authority: Authority, db: Database, prompts: SyncPrompts) -> None:
        self._authority, self._db, self._prompts = authority, db, prompts

    def follow(self) -> None:
        db, clock = self._db, self._authority.clock
        for node, id, elapsed in examinations.ages(db):
            if clock.age(elapsed) > KEPT_SECONDS:
                examinations.remove(db, node, id)
        if untold := examinations.to_tell(db, clock.now(), TELL_AGAIN_SECONDS):
            examinations.note_told(db, untold, clock.now())
            self._prompts.add(untold)


def _key(authority: Authority, name: str, id: bytes, salt: bytes) -> bytes:
    secret = authority.roots.password("examined nodes").encode()  # no account can have this name
    return derive(secret, Purpose.EXAMINATION, encode((name, id, salt)))[0]


def _seal(authority: Authority, name: str, answer: Answer) -> bytes:
    salt, cipher = os.urandom(SALT_BYTES), crypto.cipher(DEFAULT_CIPHER)
    key = _key(authority, name, answer.id, salt)
    return salt + cipher.encrypt(key, ZERO_NONCE, encode(answer), b"")


def _open(authority: Authority, name: str, held: Examination) -> Answer:
    assert held.answer
    salt, box = held.answer[:SALT_BYTES], held.answer[SALT_BYTES:]
    key = _key(authority, name, held.id, salt)
    return decode(decrypt(crypto.cipher(DEFAULT_CIPHER), key, ZERO_NONCE, box, b""), Answer)
