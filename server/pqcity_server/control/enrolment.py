"""The server's side of enrolment."""

import logging

from msgspec import structs

from pqcity_core.protocol.enrolment import (
    Account,
    Admission,
    Application,
    Enrolment,
    Welcome,
    read_hello,
    seal_welcome,
)
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE
from pqcity_core.protocol.limits import PROTOCOL
from pqcity_core.protocol.roots import Certificate
from pqcity_core.transport.mqtt import client_name

from ..store import Database, names, nodes
from .authority import Authority
from .ledger import Enrolled, Invited

log = logging.getLogger(__name__)


def welcome(authority: Authority, frame: bytes) -> bytes:
    """Signs only for the holder of a live invite, so others cost one look-up."""
    hello = read_hello(frame)
    roots = authority.roots.since(hello.root)
    _invite(authority, hello.invite)
    key = authority.kem_keys.current(DEFAULT_KEM)
    return seal_welcome(Welcome(hello.nonce, roots, key), authority.roots.signer)


def admit(authority: Authority, db: Database, broker: Account | None, frame: bytes) -> bytes:
    """`broker` is where nodes reach it, with no account filled in."""
    enrolment = Enrolment(frame)
    application, identity = enrolment.application, enrolment.application.identity
    name = _invite(authority, application.invite).node
    algorithm = identity.algorithm
    if algorithm != DEFAULT_SIGNATURE and authority.accepts.get(algorithm) != "signature":
        raise Refused(Reason.NOT_ALLOWED)
    enrolment.open(authority.kem_keys.get(application.kem_key).decapsulator)
    if application.protocol < PROTOCOL:
        log.warning("%s cannot enrol until its pqcity is upgraded. Its token stays valid.", name)
        raise Refused(Reason.UNKNOWN_VERSION)
    with authority.ledger.locked():
        authority.refresh()  # so that a root retired a moment ago certifies nobody
        enrolled = _invite(authority, application.invite)
        if isinstance(enrolled, Invited):
            enrolled = _enrol(authority, db, enrolled.node, application)
    if enrolled.identity != identity:
        raise Refused(Reason.TOKEN_USED)
    authority.mirror(db)
    settings, roots = authority.config, authority.roots
    if broker and settings.broker.accounts:
        password = roots.password(name, identity.id)
        broker = structs.replace(broker, username=client_name(name), password=password)
    admission = Admission(
        Certificate.issue(roots.signer, name, identity),
        broker,
        enrolled.epoch,
        PROTOCOL,
        settings.coap_port or 0,
        names.delivered(db, name),
    )
    return enrolment.admit(admission)


def _invite(authority: Authority, id: bytes) -> Invited | Enrolled:
    """A spent invite does not expire, so that its node can retry after a lost reply."""
    invite = authority.ledger.invites.get(id)
    if not invite:
        raise Refused(Reason.UNKNOWN_TOKEN)
    if isinstance(invite, Invited) and invite.expires < authority.clock.now():
        raise Refused(Reason.TOKEN_EXPIRED)
    if (
        isinstance(invite, Enrolled)
        and authority.ledger.active.get(invite.node) != invite.identity.id
    ):
        raise Refused(Reason.REVOKED)
    return invite


def _enrol(authority: Authority, db: Database, name: str, application: Application) -> Enrolled:
    ledger, now = authority.ledger, authority.clock.now()
    if ledger.card(name, application.identity.id):  # an identity that was retired stays so
        raise Refused(Reason.REVOKED)
    # A new card outranks all that an earlier one sent, even with the epochs that a thief chose.
    used = nodes.highest_epoch(db, name), ledger.store_of(name).epoch, ledger.erased_epoch(name)
    epoch = max(*used, int(now * 1000)) + 1
    ledger.add(
        event := Enrolled(now, name, application.identity, application.invite, PROTOCOL, epoch)
    )
    log.info("%s enrolled", name)
    return event
