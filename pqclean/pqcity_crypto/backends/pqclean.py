"""PQClean's portable C, through `pqcrypto` 0.4.0. Each algorithm is a library of its own."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from ..interface import Encapsulate
from . import EXPANDED, Primitive, RawKem, RawSignature
from .checks import check_lattice_key

T = TypeVar("T")


def load(name: str) -> RawKem | RawSignature:
    module = name.lower().replace("classic-mceliece-", "mceliece").replace("-", "_")
    if module.startswith("sphincs"):
        module = module.replace("+", "") + "_simple"
    if module.startswith(("ml_kem", "hqc", "mceliece")):
        return _kem(name, import_module(f"pqcrypto.kem.{module}"))
    library = import_module(f"pqcrypto.sign.{module}")
    return Primitive(
        EXPANDED,
        library.generate_keypair,
        lambda public: partial(library.verify, public),
        lambda secret: partial(_call, library.sign, _whole(library, secret)),
    )


def _kem(name: str, library: Any) -> RawKem:
    def with_public(public: bytes) -> Encapsulate:
        check_lattice_key(name, public)
        return lambda: _call(library.encrypt, public)[::-1]

    return Primitive(
        EXPANDED,
        library.generate_keypair,
        with_public,
        lambda secret: partial(_call, library.decrypt, _whole(library, secret)),
    )


def _whole(library: Any, secret: bytes) -> bytes:
    if len(secret) != library.SECRET_KEY_SIZE:
        raise ValueError("wrong length")
    return secret


def _call(operation: Callable[..., T], *arguments: bytes) -> T:
    try:
        return operation(*arguments)
    except RuntimeError as error:  # How pqcrypto reports that the C code refused its input.
        raise ValueError(error) from error
