"""The server's side of enrolment."""

import logging
import time

from msgspec import structs

from pqcity_core.protocol.enrolment import (
    Account,
    Admission,
    Enrolment,
    Welcome,
    read_hello,
    seal_welcome,
)
from pqcity_core.protocol.frames import Reason, Refused, decode, encode
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE, PublicKey
from pqcity_core.protocol.roots import Certificate
from pqcity_core.transport.mqtt import client_name

from .. import registry
from ..db import Row
from .state import State

log = logging.getLogger(__name__)


def welcome(state: State, frame: bytes) -> bytes:
    """Signs only for the holder of a live invite, so strangers cost one look-up."""
    hello = read_hello(frame)
    roots = state.roots.since(hello.root)
    name, used_by = _invite(state, hello.invite)
    if used_by:
        _standing(state, name, used_by)
    key = state.kem_keys.current(DEFAULT_KEM)
    return seal_welcome(Welcome(hello.nonce, roots, key), state.roots.signer)


def admit(state: State, frame: bytes) -> bytes:
    enrolment = Enrolment(frame)
    invite, identity = enrolment.application.invite, enrolment.application.identity
    _invite(state, invite)
    if identity.algorithm != DEFAULT_SIGNATURE:
        state.require(identity.algorithm, "signature")
    enrolment.open(state.kem_keys.get(enrolment.application.kem_key).decapsulator)
    with state.db.transaction():
        name, used_by = _invite(state, invite, state.db.for_update)
        if used_by is None:
            _register(state, name, identity)
            state.db.change("UPDATE invite SET used_by = ? WHERE id = ?", identity.id, invite)
        elif used_by != identity.id:
            raise Refused(Reason.TOKEN_USED)
        certificate, epoch = _standing(state, name, identity.id)
    account = _account(state, name, identity)
    query = "SELECT source, max(last_time) FROM series WHERE node = ? AND last_time IS NOT NULL"
    delivered: dict[str, float] = dict(state.db.rows(f"{query} GROUP BY source LIMIT 1000", name))
    return enrolment.admit(Admission(decode(certificate, Certificate), account, epoch, delivered))


def _standing(state: State, name: str, identity: bytes) -> Row:
    """The certificate and epoch of an identity that is neither revoked nor replaced."""
    row = state.db.row(
        "SELECT certificate, epoch FROM node JOIN identity i ON i.node = node.id"
        " WHERE name = ? AND i.id = ? AND identity = i.id AND revoked IS NULL",
        name,
        identity,
    )
    if not row:
        raise Refused(Reason.REVOKED)
    return row


def _invite(state: State, id: bytes, lock: str = "") -> tuple[str, bytes | None]:
    """A spent invite does not expire, so that its node can retry after a lost reply."""
    row = state.db.row(f"SELECT name, used_by, expires FROM invite WHERE id = ? {lock}", id)
    if not row:
        raise Refused(Reason.UNKNOWN_TOKEN)
    if row[1] is None and row[2] < time.time():
        raise Refused(Reason.TOKEN_EXPIRED)
    return row[0], row[1]


def _register(state: State, name: str, identity: PublicKey) -> None:
    """An identity that the name has had before stays retired."""
    state.refresh()  # so that a root retired a moment ago certifies nobody
    db, now = state.db, time.time()
    ((node,),), _ = db.insert(
        "node (name, identity, enrolled)",
        [(name, identity.id, now)],
        "ON CONFLICT (name) DO UPDATE SET identity = excluded.identity,"
        " enrolled = excluded.enrolled, revoked = NULL, run = NULL RETURNING id",
    )
    certificate = encode(Certificate.issue(state.roots.signer, name, identity))
    row = (node, identity.id, certificate, now)
    if not db.insert("identity", [row], "ON CONFLICT DO NOTHING")[1]:
        raise Refused(Reason.REVOKED)
    # A new card outranks all that an earlier one sent, even with the epochs that a thief chose.
    highest = max(db.value("SELECT max(epoch) FROM frame WHERE node = ?", node) or 0, now * 1000)
    db.change("UPDATE node SET epoch = greatest(epoch, ?) + 1 WHERE id = ?", int(highest), node)
    registry.touch(db)
    log.info("%s enrolled", name)


def _account(state: State, name: str, identity: PublicKey) -> Account | None:
    if not (state.broker and state.config.broker.accounts):
        return state.broker
    password = state.roots.password(name, identity.id)
    return structs.replace(state.broker, username=client_name(name), password=password)
