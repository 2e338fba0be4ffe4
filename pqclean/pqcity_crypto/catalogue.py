"""Finding a row of the table by the name that a user typed."""

import re
from typing import NoReturn

from .interface import CryptoError
from .row import Algorithm
from .table import ALGORITHMS

__all__ = ["ALGORITHMS", "Algorithm", "algorithm"]


def _normalised(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


_BY_NAME = {row.name: row for row in ALGORITHMS} | {
    _normalised(row.name): row for row in ALGORITHMS
}

# People say Kyber for ML-KEM, but the two do not interoperate, so we guess at neither.
_SUCCESSORS = {
    "kyber": "ML-KEM-768",
    "kyber512": "ML-KEM-512",
    "kyber768": "ML-KEM-768",
    "kyber1024": "ML-KEM-1024",
    "dilithium": "ML-DSA-65",
    "dilithium2": "ML-DSA-44",
    "dilithium3": "ML-DSA-65",
    "dilithium5": "ML-DSA-87",
}


def algorithm(name: str) -> Algorithm:
    """The row of that name, in any case and punctuation."""
    return _BY_NAME.get(name) or _BY_NAME.get(_normalised(name)) or _refuse(name[:64])


def _refuse(name: str) -> NoReturn:
    from difflib import get_close_matches

    plain = _normalised(name).removeprefix("crystals")
    if successor := _SUCCESSORS.get(re.sub("(90s|aes)$", "", plain)):
        old = _BY_NAME.get(plain + "r3")
        raise CryptoError(
            f"{name!r} was replaced by the standard {successor}, a different algorithm: use that"
            + (f", or {old.name} to study the old one" if old else "")
        )
    names = {_normalised(row.name): row.name for row in ALGORITHMS}
    nearest = [key for key in names if plain and plain in key] or get_close_matches(plain, names, 1)
    guess = f" did you mean {names[nearest[0]]}?" if nearest else ""
    raise CryptoError(f"unknown algorithm {name!r}:{guess} `pqcity algorithms` lists them all")
