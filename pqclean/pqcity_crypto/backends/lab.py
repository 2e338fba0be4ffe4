"""The libraries in the `pqcity_lab` wheel, built from `pqclean/lab`."""

import pqcity_lab

from ..interface import CryptoError
from ..row import Algorithm
from . import EXPANDED, Primitive, RawKem, RawSignature
from .checks import checked


def load(row: Algorithm, backend: str) -> RawKem | RawSignature:
    try:
        scheme = (pqcity_lab.Kem if row.kind == "kem" else pqcity_lab.Signature)(backend, row.name)
    except ValueError as error:
        raise CryptoError(f"{error} in the installed wheel: run `make lab` again") from None
    primitive = Primitive(EXPANDED, scheme.generate, scheme.with_public, scheme.with_secret)
    return checked(row, primitive) if row.kind == "kem" else primitive
