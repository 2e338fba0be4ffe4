"""Joining a server with a token, typed or left on the boot partition."""

import logging
import random
import re
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO

from pqcity_core.disk import config as toml
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import SOUND
from pqcity_core.protocol.enrolment import Applicant, NotAllowed
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.limits import MAX_TOKEN_CHARACTERS
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.token import PREFIX, Token, invite_id
from pqcity_core.transport.http import HttpClient, Unreachable

from ..outbox.file import FILE as OUTBOX
from ..outbox.undated import OUTBOX_2_FILE as UNDATED
from ..settings import config
from ..uplink.credentials import LOCK, Membership, membership_path
from ..uplink.identities import for_enrolment, identity_path
from . import control
from .units import TOKEN_FILES

log = logging.getLogger(__name__)
TOKEN_FILE_BYTES = 8 * MAX_TOKEN_CHARACTERS
UNREACHABLE_SECONDS, REFUSED_SECONDS = 60, 600  # the longest waits between tries at first boot
STOP_SECONDS = 30  # for a running node to make way
_NEW_TOKEN = "Ask for a new one from `pqcity server invite`."
_ADVICE = {
    Reason.UNKNOWN_VERSION: "This node and the server speak different versions of the protocol. "
    "Upgrade the older, and use the same token again.",
    Reason.TOKEN_USED: f"Another node has used this token. {_NEW_TOKEN}",
    Reason.TOKEN_EXPIRED: f"The token has expired. {_NEW_TOKEN}",
    Reason.UNKNOWN_TOKEN: f"The server does not know this token, or has voided it. {_NEW_TOKEN}",
    Reason.UNKNOWN_ROOT: "The server at that address is not the one that made this token.",
    Reason.REVOKED: f"This node was revoked or replaced. {_NEW_TOKEN}",
}


def enrol(
    folder: Path, token: Token, exchange: Callable[[bytes], bytes], *, again: bool = False
) -> Membership:
    """Safe to repeat after any failure. `node.toml` is kept, and under the same name the outbox.

    A node that runs in `folder` stops for the change, and then starts again by itself.
    """
    invite, current = invite_id(token.secret), _current_membership(folder)
    if current and not again:
        if current.invite == invite:
            return current
        raise PqcityError(
            f"{folder} is already enrolled as {current.node}. Give another --dir, or --again to "
            "replace its identity."
        )
    folder.mkdir(parents=True, exist_ok=True)
    identity_of = partial(for_enrolment, identity_path(folder, invite))
    applicant = Applicant(token, identity_of, _allow(folder))
    try:
        welcome = _raise_if_refused(exchange(applicant.hello()))
        node, root, admission = applicant.finish(
            _raise_if_refused(exchange(applicant.enrol(welcome)))
        )
    except NotAllowed as refused:
        raise PqcityError(
            f"The server enrols nodes with {refused.algorithm}, which is not under `allow` in "
            f"{folder / config.FILE}, is not installed here, or is classical or broken. Mend that, "
            "and use the same token again."
        ) from None
    except Refused as refused:
        if refused.reason is Reason.UNKNOWN_VERSION:
            raise PqcityError(_ADVICE[refused.reason]) from None
        raise PqcityError(
            f"{token.url} did not prove that it is the server that made this token "
            f"({refused.reason}). Check the address and the network."
        ) from None
    config.write_template(folder)
    membership = Membership(
        node,
        token.url,
        invite,
        root,
        admission.broker,
        admission.default_kem,
        admission.default_signature,
        epoch=admission.epoch,
        coap_port=admission.coap_port,
        delivered=admission.delivered,
    )
    replaces = membership_path(folder).exists() and not (current and current.invite == invite)
    with _node_stopped(folder) if replaces else nullcontext():
        if current and current.node != node:
            _set_readings_aside(folder, current)
        files.save(membership_path(folder), membership)
        for old in set((folder / "keys").glob("*.key")) - {identity_path(folder, invite)}:
            files.erase(old)
    return membership


def _allow(folder: Path) -> tuple[str, ...]:
    """That key alone, so that no mistake in a source holds up an enrolment."""
    path = folder / config.FILE
    entries = toml.load(path, dict).get("allow", SOUND) if path.exists() else SOUND
    return toml.convert({"allow": entries}, config.NodeConfig).allow


def await_enrolment(folder: Path, old_invite: bytes) -> None:
    """For a node that has made way. Returns when the enrolment is complete, or has died."""
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline:
        current = _current_membership(folder)
        if current and current.invite != old_invite and (lock := files.lock(folder / LOCK)):
            lock.close()
            return
        time.sleep(0.05)


def _node_stopped(folder: Path) -> IO[bytes]:
    """The node's lock, which a running node is asked to give up."""
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(PqcityError):
        control.ask(folder, control.MAKE_WAY)
    while not (lock := files.lock(folder / LOCK)):
        if time.monotonic() > deadline:
            raise PqcityError(
                f"A node runs in {folder} and does not make way. Stop it, and enrol again with "
                "the same token."
            )
        time.sleep(0.05)
    return lock


def read_token(data: bytes) -> Token:
    """A bare token, or one line of `server invite`'s list.

    Only a token's own characters count, so encodings, quotes and folded lines make no difference.
    """
    tokens = re.sub(rb"[^\w-]", b"", data).decode().split(PREFIX)[1:]
    if len(tokens) > 1:
        raise PqcityError("That is more than one token. Give each card only its own line.")
    return Token.parse(PREFIX + tokens[0] if tokens else "")


def first_boot(folder: Path, boot: Path) -> None:
    """Returns once the token in `boot` is used, or gone.

    It retries after refusals too, since anybody on the network can fake one, and reads the file
    afresh for each try, so that it can be corrected in place.
    """
    wait, logged = 0.5, ""
    while paths := sorted(boot.glob(TOKEN_FILES)):
        try:
            log.info("Enrolled as %s.", _enrol_from_files(folder, paths).node)
            return
        except (PqcityError, OSError) as error:
            if logged != (logged := str(error)):
                log.warning("%s: %s (trying again until it works)", paths[0], error)
            longest = UNREACHABLE_SECONDS if isinstance(error, Unreachable) else REFUSED_SECONDS
            wait = min(2 * wait, longest)
        time.sleep(wait * random.uniform(0.5, 1))


def _enrol_from_files(folder: Path, paths: list[Path]) -> Membership:
    """A new token replaces any identity, so a copy of an enrolled card becomes a new node."""
    tokens, current = set(), _current_membership(folder)
    for path in paths:
        with path.open("rb") as file:
            tokens.add(read_token(file.read(TOKEN_FILE_BYTES)))
    if len(tokens) > 1:
        raise PqcityError(f"{paths[-1].name} holds another token. Keep one file.")
    token = tokens.pop()
    if current and current.invite == invite_id(token.secret):
        return current
    with closing(HttpClient(token.url)) as client:
        return enrol(folder, token, client.exchange, again=True)


def _current_membership(folder: Path) -> Membership | None:
    """None if it is damaged too, since enrolling is the cure for that."""
    with suppress(FileNotFoundError, PqcityError):
        return files.load(membership_path(folder), Membership)
    return None


def _set_readings_aside(folder: Path, old: Membership) -> None:
    """One node's readings must not go out under another's name."""
    for path in sorted([*folder.glob(f"{OUTBOX}*"), *folder.glob(f"{UNDATED}*")]):
        aside = path.rename(folder / f"{old.node}-{old.invite[:4].hex()}-{path.name}")
        if path.name == OUTBOX:
            log.warning("This was %s. Its outbox is set aside as %s.", old.node, aside)


def _raise_if_refused(answer: bytes) -> bytes:
    if reason := hinted_reason(answer):
        raise PqcityError(_ADVICE.get(reason, f"The server refused ({reason}). Try again."))
    return answer
