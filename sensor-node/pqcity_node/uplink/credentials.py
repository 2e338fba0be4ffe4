"""The node's keys and what it knows of its server, as files under `keys/`."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.address import Announcement
from pqcity_core.protocol.enrolment import Account
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.handover import Handover
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE, PublicKey, Signer
from pqcity_core.protocol.roots import Root

from ..readings.role import command
from .identities import Identities, identity_path, saved_key

LOCK = "node.lock"  # held by a running node, and by whatever needs it stopped


class Address(Struct, frozen=True):
    """Where a server is to be found."""

    url: str
    broker: Account | None
    coap_port: int = 0  # a node looks this up again by itself, so it tells no two addresses apart

    @property
    def key(self) -> bytes:
        return encode((self.url.rstrip("/"), self.broker))

    def is_same(self, other: "Address") -> bool:
        return self.key == other.key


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
    # The algorithms of its identity and of the one before. Empty is that with which it enrolled.
    identity: str = ""
    previous_identity: str = ""
    announcement: Announcement | None = None  # the server's latest
    earlier: tuple[Address, ...] = ()  # that the node has left, the oldest first
    # A granted sync clears these three.
    handing_over: bool = False  # the server may not know its identity yet
    revoked: bool = False  # as the server has signed
    reported_broken: bool = False  # the server has been told that node.toml is broken

    @property
    def address(self) -> Address:
        return Address(self.url, self.broker, self.coap_port)


def membership_path(folder: Path) -> Path:
    return folder / "keys" / "membership.json"


class Credentials:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not membership_path(folder).exists():
            raise PqcityError(
                f"{folder} holds no enrolled node. Run `{command('enroll TOKEN')}` with this "
                "--dir, or give the --dir where you enrolled."
            )
        self.membership = files.load(membership_path(folder), Membership)
        self._identities = Identities(identity_path(folder, self.membership.invite))
        self.identity = self._identities.of(self.membership.identity)

    def take_identity(self, algorithm: str, signature: str, backend: str | None) -> Signer:
        """Returns the signer for messages under the new identity. Raises `OSError`, and changes
        nothing, if a key cannot be saved."""
        old, self.identity = self.identity, self._identities.of(algorithm)
        try:
            signer = self.signer(signature, backend)
        except OSError:
            self.identity = old
            raise
        self.update(identity=algorithm, previous_identity=old.public.algorithm, handing_over=True)
        return signer

    def handover(self, nonce: bytes) -> Handover | None:
        """None if the card has only ever had one identity."""
        known = self.membership
        if not known.identity:
            return None
        earlier = dict.fromkeys(map(self._identities.of, (known.previous_identity, "")))
        vouching = (each for each in earlier if each is not self.identity)
        return Handover.issue(known.node, nonce, self.identity.public, vouching)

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
