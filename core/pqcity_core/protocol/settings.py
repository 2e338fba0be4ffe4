"""Settings that the server gives a node.

They may hold a source's password, and a node has no KEM key, so they are sealed under the secrets
of the channel on which the node asked. They travel inside the root-signed terms, which answer one
nonce of one node, so old settings cannot be replayed.
"""

import os
from collections.abc import Container
from typing import Annotated, Any, Literal

from msgspec import DecodeError, Meta, Struct, json

import pqcity_crypto as crypto

from ..errors import PqcityError
from .frames import encode
from .keys import DEFAULT_CIPHER, ZERO_NONCE, Purpose, decrypt, derive, standard_name
from .limits import MAX_RECORDS
from .message import Keys
from .sync import Terms

MAX_SETTINGS_BYTES = 256_000  # one node's, as JSON
SALT_BYTES = 16
PADDED_TO = 256  # bytes, which hides the length of a password

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
SourceTable = dict[str, Any]  # as in node.toml; only the node can check it


class Settings(Struct, kw_only=True, forbid_unknown_fields=True):
    """All that a server may set, as node.toml names it. A key that is left out is None."""

    kem: str | None = None
    signature: str | None = None
    mode: Literal["auto", "message", "channel"] | None = None
    batch_size: Annotated[int, Meta(ge=1, le=MAX_RECORDS)] | None = None
    flush_interval: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    heartbeat_interval: Seconds | None = None
    checkpoint_interval: Seconds | None = None
    source: list[SourceTable] | None = None

    def __post_init__(self) -> None:
        if self.kem is not None:
            self.kem = standard_name(self.kem, "kem")
        if self.signature is not None:
            self.signature = standard_name(self.signature, "signature")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # a source may hold a password

    def for_node(self) -> dict[str, Any]:
        """The keys that are set."""
        values = {key: getattr(self, key) for key in Settings.__struct_fields__}
        return {key: value for key, value in values.items() if value not in (None, [])}


def as_bits(keys: Container[str]) -> int:
    """A bit for each key of `Settings`, in their order, so a new key goes last."""
    return sum(1 << at for at, key in enumerate(Settings.__struct_fields__) if key in keys)


def keys_in(bits: int) -> list[str]:
    return [key for at, key in enumerate(Settings.__struct_fields__) if bits >> at & 1]


def write_settings(settings: Settings) -> bytes:
    """JSON, or nothing if no key is set."""
    values = settings.for_node()
    return json.encode(values, order="sorted") if values else b""


def read_settings(text: bytes) -> Settings:
    if len(text) > MAX_SETTINGS_BYTES:
        raise PqcityError(f"The settings are over {MAX_SETTINGS_BYTES:,} bytes.")
    try:
        return json.decode(text or b"{}", type=Settings)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PqcityError(f"This node's release cannot read the settings: {error}") from None


def seal_settings(text: bytes, terms: Terms, channel: Keys) -> bytes:
    """The salt makes each key new, even if a restored server answers one nonce twice."""
    salt, padded = os.urandom(SALT_BYTES), text + b" " * (-len(text) % PADDED_TO)
    key = _key(terms, channel, salt)
    return salt + crypto.cipher(DEFAULT_CIPHER).encrypt(key, ZERO_NONCE, padded, b"")


def open_settings(sealed: bytes, terms: Terms, channel: Keys) -> bytes:
    """`sealed` is a field of `terms`, which have been verified. Raises `Refused`."""
    salt, sealed = sealed[:SALT_BYTES], sealed[SALT_BYTES:]
    key = _key(terms, channel, salt)
    return decrypt(crypto.cipher(DEFAULT_CIPHER), key, ZERO_NONCE, sealed, b"").rstrip(b" ")


def _key(terms: Terms, channel: Keys, salt: bytes) -> bytes:
    transcript = encode((terms.node, terms.nonce, terms.settings, salt))
    return derive(channel.channel_data + channel.channel_receipt, Purpose.SETTINGS, transcript)[0]
