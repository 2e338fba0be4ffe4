"""PQClean's portable C, through `pqcrypto` 0.4.0. Each algorithm is a library of its own."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from ..row import Algorithm
from . import EXPANDED, Primitive, RawKem, RawSignature
from .checks import checked, valid_secret

T = TypeVar("T")


def load(row: Algorithm, backend: str) -> RawKem | RawSignature:
    return checked(row, _kem(row)) if row.kind == "kem" else signature(row)


def _library(row: Algorithm, package: str) -> Any:
    module = row.name.lower().replace("classic-mceliece-", "mceliece").replace("-", "_")
    if row.family == "SPHINCS+":
        module = module.replace("+", "") + "_simple"
    return import_module(f"pqcrypto.{package}.{module}")


def _kem(row: Algorithm) -> RawKem:
    library = _library(row, "kem")
    return Primitive(
        EXPANDED,
        library.generate_keypair,
        lambda public: _bind(lambda key: library.encrypt(key)[::-1], public),
        lambda secret: _bind(library.decrypt, valid_secret(row, secret)),
    )


def signature(row: Algorithm) -> RawSignature:
    library = _library(row, "sign")
    return Primitive(
        EXPANDED,
        library.generate_keypair,
        lambda public: _bind(library.verify, public),
        lambda secret: _bind(library.sign, valid_secret(row, secret)),
    )


def _bind(operation: Callable[..., T], key: bytes) -> Callable[..., T]:
    def call(*arguments: bytes) -> T:
        try:
            return operation(key, *arguments)
        except RuntimeError as error:  # How pqcrypto reports that the C code refused its input.
            raise ValueError(error) from error

    return call
