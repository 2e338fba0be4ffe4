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
from pqcity_core.protocol.roots import Certificate, crosses_bridge
from pqcity_core.transport.mqtt import client_name

from ..store import Database, addresses, names, nodes
from . import moves
from .authority import Authority
from .events import Enrolled, Invited, Moved

log = logging.getLogger(__name__)


def welcome(authority: Authority, frame: bytes) -> bytes:
    """Signs only for the holder of a live invite, so others cost one look-up."""
    hello = read_hello(frame)
    roots, settings = authority.roots.lineage.route(hello.root), authority.config
    invite, identity = _invite(authority, hello.invite), settings.identity_signature
    if not hello.takes_any and (crosses_bridge(roots) or not moves.admits_old_releases(authority)):
        raise _too_old(invite.node)
    if isinstance(invite, Enrolled):
        identity = invite.identity.algorithm
    kem = settings.enrolment_kem if hello.takes_any else DEFAULT_KEM
    key = authority.kem_keys.current(kem, may_wait=True)
    body = Welcome(hello.nonce, roots, key, settings.enrolment_kem, identity)
    return seal_welcome(body, authority.roots.signer)


def admit(authority: Authority, db: Database, broker: Account | None, frame: bytes) -> bytes:
    """`broker` is where nodes reach it, with no account filled in."""
    enrolment = Enrolment(frame)
    application, identity = enrolment.application, enrolment.application.identity
    invite = _invite(authority, application.invite)
    name, kem = invite.node, authority.kem_keys.get(application.kem_key).decapsulator
    _check_algorithms(authority, invite, kem.algorithm, identity.algorithm)
    enrolment.open(kem)
    if application.protocol < PROTOCOL:
        raise _too_old(name)
    with authority.ledger.locked():
        authority.refresh()  # so that a root retired a moment ago certifies nobody
        enrolled = _invite(authority, application.invite)
        is_new = isinstance(enrolled, Invited)
        if isinstance(enrolled, Invited):
            enrolled = _enrol(authority, db, enrolled.node, application)
    if enrolled.identity != identity:
        raise Refused(Reason.TOKEN_USED)
    authority.mirror(db)
    if is_new:
        with db.transaction():
            addresses.note_enrolment(db, name, authority.started_with.address)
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
        settings.kem,
        settings.signature,
    )
    return enrolment.admit(admission)


def _too_old(name: str) -> Refused:
    log.warning("%s cannot enrol until its pqcity is upgraded. Its token stays valid.", name)
    return Refused(Reason.UNKNOWN_VERSION)


def _check_algorithms(
    authority: Authority, invite: Invited | Enrolled, kem: str, identity: str
) -> None:
    kems, identities = moves.enrolment_kems(authority), {authority.config.identity_signature}
    if moves.admits_old_releases(authority):
        identities.add(DEFAULT_SIGNATURE)
    if isinstance(invite, Enrolled):
        identities.add(invite.identity.algorithm)
    if kem not in kems or identity not in identities:
        raise Refused(Reason.NOT_ALLOWED)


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
    if move := authority.roots.last_move:  # its certificate is from a root after that
        ledger.add(Moved(now, name, application.identity.id, move))
    log.info("%s enrolled", name)
    return event
