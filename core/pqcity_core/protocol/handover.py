"""How a card takes an identity key of another algorithm, and stays the same card.

A card has one key for each algorithm. Where it can, it derives that from the key with which it
enrolled, so an old image of the card arrives at the same one.
"""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

import pqcity_crypto as crypto
from pqcity_crypto import seeded

from .frames import encode
from .keys import Id, PublicKey, Purpose, SecretKey, Signer, Verifier, derive
from .limits import MAX_VOUCHERS


class Voucher(Struct, array_like=True):
    key: Id  # of the identity that vouches
    signature: bytes


class Handover(Struct, array_like=True):
    """Earlier identities' word for the one that endorses a sync. It holds for that sync alone."""

    identity: PublicKey
    vouchers: Annotated[list[Voucher], Meta(max_length=MAX_VOUCHERS)]

    @classmethod
    def issue(cls, node: str, nonce: bytes, new: PublicKey, old: Iterable[Signer]) -> "Handover":
        signed = encode((node, nonce, new))
        return cls(new, [Voucher(key.id, key.sign(Purpose.HANDOVER, signed)) for key in old])

    @property
    def size(self) -> int:
        return len(self.identity.data) + sum(len(each.signature) for each in self.vouchers)

    def is_vouched_for(self, node: str, nonce: bytes, by: PublicKey) -> bool:
        signed = encode((node, nonce, self.identity))
        own = (each.signature for each in self.vouchers if each.key == by.id)
        return any(Verifier(by).holds(Purpose.HANDOVER, signed, signature) for signature in own)


def derived_identity(enrolled: SecretKey, algorithm: str) -> SecretKey | None:
    """None unless both keys come from seeds, which breaking their signatures does not reveal."""
    names = enrolled.public.algorithm, algorithm
    if any(crypto.algorithm(name).family not in seeded.FAMILIES for name in names):
        return None
    (seed,) = derive(enrolled.secret, Purpose.IDENTITY, algorithm.encode())
    pair, key_format = seeded.from_seed(algorithm, seed)
    return SecretKey(PublicKey(algorithm, pair.public), key_format, pair.secret)
