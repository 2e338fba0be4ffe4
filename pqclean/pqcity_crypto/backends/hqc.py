"""The HQC of 2025 from the crate `hqc-kem`, in the compiled core."""

from functools import partial

from pqcity_compiled import HqcPublic, HqcSecret

from ..row import Algorithm
from . import EXPANDED, Primitive, RawKem


def load(row: Algorithm, backend: str) -> RawKem:
    return Primitive(
        EXPANDED,
        partial(HqcSecret.generate, row.name),
        lambda public: HqcPublic(row.name, public).encapsulate,
        lambda secret: HqcSecret(row.name, secret).decapsulate,
    )
