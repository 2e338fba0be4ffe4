"""Tags that show what ingest itself wrote, under secrets that are kept outside the database.

Whoever can write to the database can add a batch that a stolen card signed, but cannot tag it. The
audit, proofs and retention believe no row without its tag.
"""

import hmac
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from pqcity_core.protocol.frames import encode

TAG_BYTES = 16


class Accepted(NamedTuple):
    """What a batch's tag covers, with the identity that delivered it."""

    id: int
    node: str
    merkle_root: bytes
    time: float
    elapsed: int
    as_message: bool


class Acceptance:
    def __init__(
        self, keys: Sequence[tuple[int, bytes]], identities: Callable[[str], Iterable[bytes]]
    ) -> None:
        """Each key comes with the first batch that it tagged. `identities` gives a node's."""
        self._keys, self._identities = keys, identities

    @property
    def newest_key(self) -> bytes:
        return self._keys[-1][1]

    def tag(self, accepted: tuple[int, str, bytes, float, int, bool], identity: bytes) -> bytes:
        return _tag(self.newest_key, accepted, identity)

    def identity_of(self, accepted: Accepted, tag: bytes) -> bytes | None:
        """Who delivered the batch, or None if the tag does not hold. A key that has been replaced,
        as after a theft, counts for no later batch."""
        for first, key in reversed(self._keys):
            for identity in self._identities(accepted.node):
                if hmac.compare_digest(tag, _tag(key, accepted, identity)):
                    return identity
            if accepted.id >= first:
                break
        return None

    def row_tag(self, kind: str, *facts: object) -> bytes:
        """A tag for a row that is not a batch."""
        return _tag(self.newest_key, kind, facts)

    def is_row_tag(self, tag: object, kind: str, *facts: object) -> bool:
        tags = (_tag(key, kind, facts) for _, key in reversed(self._keys))
        return isinstance(tag, bytes) and any(hmac.compare_digest(tag, each) for each in tags)


def _tag(key: bytes, *facts: object) -> bytes:
    return blake2b(encode(facts), key=key, digest_size=TAG_BYTES).digest()
