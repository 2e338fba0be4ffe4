"""The libraries in the `pqcity_lab` wheel, built from `pqclean/lab`."""

import pqcity_lab

from ..row import Algorithm
from . import EXPANDED, Primitive, RawKem, RawSignature
from .checks import checked


def load(row: Algorithm, backend: str) -> RawKem | RawSignature:
    scheme = (pqcity_lab.Kem if row.kind == "kem" else pqcity_lab.Signature)(backend, row.name)
    primitive = Primitive(EXPANDED, scheme.generate, scheme.with_public, scheme.with_secret)
    return checked(row, primitive) if row.kind == "kem" else primitive
