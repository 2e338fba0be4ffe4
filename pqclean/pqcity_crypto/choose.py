"""Choosing a back end. Results are cached, and a library is imported only once it is chosen."""

from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any

from .backends import BACKENDS
from .catalogue import algorithm
from .flaws import SUCCESSORS, against
from .guard import GuardedKem, GuardedSignature
from .interface import Cipher, CryptoError, Kem, Signature
from .row import Algorithm, Kind

# Bounded, because a peer can spell one name in any number of ways.
_cached = lru_cache(maxsize=512)
_NOUNS = {"kem": "a KEM", "signature": "a signature", "cipher": "a cipher"}
_EXAMPLES = {"kem": "X-Wing", "signature": "ML-DSA-65", "cipher": "AES-256-GCM"}


@_cached
def kem(name: str, backend: str | None = None, key_format: str | None = None) -> Kem:
    """The KEM from `backend`, or from the best one installed that reads `key_format`."""
    return GuardedKem(*_first_that_reads(_row(name, "kem"), backend, key_format))


@_cached
def signature(name: str, backend: str | None = None, key_format: str | None = None) -> Signature:
    """The signature from `backend`, or from the best one installed that reads `key_format`."""
    return GuardedSignature(*_first_that_reads(_row(name, "signature"), backend, key_format))


@_cached
def cipher(name: str, backend: str | None = None) -> Cipher:
    """The cipher from `backend`, or from the best one installed."""
    chosen: Cipher = next(_candidates(_row(name, "cipher"), backend))[1]
    return chosen


def advisories(name: str, backend: str | None = None) -> list[str]:
    """One warning for each advisory against `backend`, or against the one that would be chosen."""
    row = algorithm(name)
    chosen = backend or next(iter(row.available), "")
    sound = [other for other in row.available if not against(row.name, other)]
    successor = SUCCESSORS.get(row.name, "another algorithm")
    remedy = f"Use the back end {sound[0]}." if sound else f"Choose {successor}."
    return [f"{row.name} has {found} {remedy}" for found in against(row.name, chosen)]


def _row(name: str, kind: Kind) -> Algorithm:
    row = algorithm(name)
    if row.kind != kind:
        raise CryptoError(
            f"{row.name} is {_NOUNS[row.kind]}: name {_NOUNS[kind]}, such as {_EXAMPLES[kind]}"
        )
    return row


def _candidates(row: Algorithm, backend: str | None) -> Iterator[tuple[str, Any]]:
    available = row.available
    if backend is None:
        if not available:
            raise CryptoError(f"{row.name} is not installed: {row.remedy}")
    elif backend not in row.backends:
        choices = ", ".join(row.backends)
        raise CryptoError(f"{row.name} has no back end {backend!r}: choose from {choices}")
    elif backend not in available:
        raise CryptoError(f"the back end {backend} is not installed: {BACKENDS[backend].remedy}")
    for name in (backend,) if backend else available:
        yield name, import_module(f"{__package__}.backends.{BACKENDS[name].module}").load(row, name)


def _first_that_reads(
    row: Algorithm, backend: str | None, key_format: str | None
) -> tuple[Algorithm, str, Any]:
    for name, primitive in _candidates(row, backend):
        if key_format in (None, primitive.key_format):
            return row, name, primitive
    who = f"the back end {backend} does not read" if backend else "no installed back end reads"
    raise CryptoError(
        f"{who} {row.name} secret keys in the {key_format!r} format: "
        "use the back end that made the key, or make a new key"
    )
