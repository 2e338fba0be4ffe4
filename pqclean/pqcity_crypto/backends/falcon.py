"""Falcon from the crate `fn-dsa`, in the compiled core. Its keys and signatures are PQClean's.

`fn-dsa` reads signatures of up to 666 and 1,280 bytes. The rare longer ones that PQClean makes are
checked by `pqclean`, or refused where it is not installed.
"""

from functools import partial, wraps

from pqcity_compiled import FalconPublic, FalconSecret

from ..interface import Verify
from ..row import Algorithm
from . import EXPANDED, Primitive, RawSignature, installed, pqclean


def load(row: Algorithm, backend: str) -> RawSignature:
    return Primitive(
        EXPANDED,
        partial(FalconSecret.generate, row.name),
        partial(_verifier, row),
        lambda secret: FalconSecret(row.name, secret).sign,
    )


def _verifier(row: Algorithm, public: bytes) -> Verify:
    """PQClean now and then makes a signature that is longer than `fn-dsa` reads, and must check
    that one itself. Where PQClean is not installed, such a signature is refused."""
    key = FalconPublic(row.name, public)

    @wraps(key.verify)
    def verify(message: bytes, signature: bytes) -> bool:
        if len(signature) > key.padded_bytes and installed("pqclean"):
            return pqclean.signature(row).with_public(public)(message, signature)
        return bool(key.verify(message, signature))

    return verify
