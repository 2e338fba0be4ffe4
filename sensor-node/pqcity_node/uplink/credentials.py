"""The node's keys and what it knows of its server, as files under `keys/`."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE, PublicKey, SecretKey, Signer
from pqcity_core.protocol.roots import Root

LOCK = "node.lock"  # held by a running node, and by whatever needs it stopped


class Membership(Struct, frozen=True):
    """What enrolment gave, and what syncs have changed since."""

    node: str
    url: str
    invite: bytes
    root: Root
    broker: Account | None
    default_kem: str = DEFAULT_KEM
    default_signature: str = DEFAULT_SIGNATURE
    kem_key: PublicKey | None = None
    epoch: int = 0  # at enrolment; above all that an earlier card of this name sent
    coap_port: int = 0
    delivered: dict[str, float] = {}  # by source, the newest reading that earlier cards delivered
    ledger_copy: bytes = b""  # which the node keeps for the server, and cannot read
    # A granted sync clears these two.
    revoked: bool = False  # as the server has signed
    reported_broken: bool = False  # the server has been told that node.toml is broken


def membership_path(folder: Path) -> Path:
    return folder / "keys" / "membership.json"


def identity_path(folder: Path, invite: bytes) -> Path:
    """One for each token, so that a retry uses the same key and a new token never does."""
    return folder / "keys" / f"identity-{invite[:8].hex()}.key"


def saved_key(path: Path, scheme: crypto.Signature) -> SecretKey:
    """The key in `path`, made and saved first if there is none."""
    if not path.exists():
        files.save(path, SecretKey.generate(scheme))
    return files.load(path, SecretKey)


class Credentials:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not membership_path(folder).exists():
            raise PqcityError(
                f"{folder} holds no enrolled node. Run `pqcity node enroll TOKEN` with this "
                "--dir, or give the --dir where you enrolled."
            )
        self.membership = files.load(membership_path(folder), Membership)
        self.identity = Signer(files.load(identity_path(folder, self.membership.invite), SecretKey))

    def signer(self, algorithm: str, backend: str | None) -> Signer:
        scheme = crypto.signature(algorithm, backend)
        name = f"signing-{self.identity.id[:4].hex()}-{scheme.name}-{scheme.key_format}.key"
        return Signer(saved_key(self.folder / "keys" / name, scheme), backend)

    def update(self, **changes: object) -> None:
        """Writes only on a change, to spare the card, and never over a later enrolment. On a full
        disk the change holds for this run, and the next sync brings it again."""
        if (membership := structs.replace(self.membership, **changes)) != self.membership:
            self.membership = membership
            if identity_path(self.folder, membership.invite).exists():
                with suppress(OSError):
                    files.save(membership_path(self.folder), membership)
