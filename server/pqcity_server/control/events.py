"""The ledger's events, and their form as JSON lines.

A class's name is its tag in the file, and a field's name is its key. Renaming either would make
stored ledgers unreadable.
"""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
from msgspec import Struct

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import PublicKey

from ..store.marking import Mark
from ..store.scope import Scope

NOTE_SALT_BYTES = 16


class _Event(Struct, frozen=True, tag=True, tag_field="event"):
    time: float  # for people; nothing is decided by it


class Invited(_Event, frozen=True):
    """It voids any open invite for the name."""

    node: str
    invite: bytes  # a hash of the token's secret
    expires: float


class InviteVoided(_Event, frozen=True):
    node: str


class Enrolled(_Event, frozen=True):
    """It replaces any earlier card of the name."""

    node: str
    identity: PublicKey
    invite: bytes
    protocol: int
    epoch: int  # above all that earlier cards sent


class IdentityChanged(_Event, frozen=True):
    """The card has handed over to a key of another algorithm. It keeps its id."""

    node: str
    card: bytes
    previous: bytes  # the id of the identity that vouched
    identity: PublicKey


class Moved(_Event, frozen=True):
    """The card has followed a move to other algorithms, in its root, its identity and its pair."""

    node: str
    card: bytes
    root: bytes  # the fingerprint of the first root after that move


class Revoked(_Event, frozen=True):
    node: str
    identity: bytes


class KemKeyMade(_Event, frozen=True):
    key: bytes
    algorithm: str
    elapsed: int  # the server's counted time, by which keys age


class KemKeyRetired(_Event, frozen=True):
    key: bytes
    elapsed: int


class KemKeyErased(_Event, frozen=True):
    key: bytes


class NewStore(_Event, frozen=True):
    """The store may lack what it receipted. A new id makes nodes send all that they kept again."""

    node: str | None  # None for the whole fleet
    store: bytes
    epoch: int  # batches up to this epoch may be lost
    last_batch: int = 0  # no id up to this one is used again


class NewAcceptanceKey(_Event, frozen=True):
    secret: bytes
    first_batch: int

    def __repr__(self) -> str:
        return f"NewAcceptanceKey({self.first_batch})"


class Erased(_Event, frozen=True):
    scope: Scope
    root: bytes  # the fingerprint of the key that signed the time and the scope
    signature: bytes

    @property
    def id(self) -> bytes:
        return sha256(self.signature).digest()


class ErasureNarrowed(_Event, frozen=True):
    """What an erasure that lists no series covers, as the store showed when it was upgraded."""

    erasure: bytes  # its id
    scope: Scope


class ErasureDone(_Event, frozen=True):
    """From here on, the audit reports any reading in its scope."""

    erasure: bytes  # its id


class Marked(_Event, frozen=True):
    """Some readings are invalid, or valid again."""

    mark: Mark
    note: bytes  # a salt and the reason, whose hash the mark holds; zeros once it is wiped
    root: bytes  # the fingerprint of the key that signed the mark
    signature: bytes

    @property
    def reason(self) -> str:
        is_whole = sha256(self.note).digest() == self.mark.digest
        return self.note[NOTE_SALT_BYTES:].decode() if is_whole else ""


class CaughtUp(_Event, frozen=True):
    """The lines just before this one had been lost, and came back in a node's ledger copy."""

    holder: str
    summary: str  # for the operator
    to_repeat: tuple[tuple[float, str], ...]  # the time and node of erasures that it only named


Event = (
    Invited
    | InviteVoided
    | Enrolled
    | Revoked
    | Erased
    | ErasureNarrowed
    | ErasureDone
    | KemKeyMade
    | KemKeyRetired
    | KemKeyErased
    | NewStore
    | NewAcceptanceKey
    | CaughtUp
    | IdentityChanged
    | Moved
    | Marked
)
_decode = msgspec.json.Decoder(Event).decode_lines


def encode_events(events: Iterable[Event]) -> bytes:
    return msgspec.json.Encoder().encode_lines(events)


def decode_events(data: bytes, path: object) -> list[Event]:
    """A last line that a power cut tore is left out. Its command never reported success."""
    try:
        events: list[Event] = _decode(data[: data.rfind(b"\n") + 1])
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise PqcityError(
            f"{path} is damaged, or from a later pqcity. Move it away, and use `pqcity server "
            "restore`."
        ) from None
    return events
