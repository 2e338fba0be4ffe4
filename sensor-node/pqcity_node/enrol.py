"""Joining a server with a token."""

from collections.abc import Callable
from pathlib import Path

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Applicant
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.keys import DEFAULT_SIGNATURE, Signer
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.token import Token, invite_id

from . import config
from .credentials import Membership, identity_path, membership_path, saved_key

_NEW_TOKEN = "Ask for a new one from `pqcity server invite`."
_ADVICE = {
    Reason.TOKEN_USED: f"Another node has used this token. {_NEW_TOKEN}",
    Reason.TOKEN_EXPIRED: f"The token has expired. {_NEW_TOKEN}",
    Reason.UNKNOWN_TOKEN: f"The server does not know this token, or has voided it. {_NEW_TOKEN}",
    Reason.UNKNOWN_ROOT: "The server at that address is not the one that made this token.",
    Reason.REVOKED: f"This node was revoked or replaced. {_NEW_TOKEN}",
}


def enrol(
    folder: Path, token: Token, exchange: Callable[[bytes], bytes], *, again: bool = False
) -> Membership:
    """Safe to repeat after any failure. The outbox and `node.toml` are kept."""
    invite = invite_id(token.secret)
    if membership_path(folder).exists() and not again:
        held = files.load(membership_path(folder), Membership)
        if held.invite == invite:
            return held
        raise PqcityError(
            f"{folder} is already enrolled as {held.node}. Give another --dir, or --again to "
            "replace its identity."
        )
    folder.mkdir(parents=True, exist_ok=True)
    identity = saved_key(identity_path(folder, invite), crypto.signature(DEFAULT_SIGNATURE))
    applicant = Applicant(token, Signer(identity))
    try:
        welcome = _unless_hint(exchange(applicant.hello()))
        node, root, admission = applicant.finish(_unless_hint(exchange(applicant.enrol(welcome))))
    except Refused as refused:
        raise PqcityError(
            f"{token.url} did not prove that it is the server that made this token "
            f"({refused.reason}). Check the address and the network."
        ) from None
    if not (folder / config.FILE).exists():
        files.write(folder / config.FILE, config.TEMPLATE.encode())
    membership = Membership(node, token.url, invite, root, admission.broker)
    files.save(membership_path(folder), membership)
    for old in set((folder / "keys").glob("*.key")) - {identity_path(folder, invite)}:
        files.erase(old)
    return membership


def _unless_hint(answer: bytes) -> bytes:
    if reason := hinted_reason(answer):
        raise PqcityError(_ADVICE.get(reason, f"The server refused ({reason}). Try again."))
    return answer
