"""HKDF with SHA-512 and no salt. With the compiled core, a node need not load `cryptography`."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from . import compiled


def hkdf_sha512(secret: bytes, info: bytes, length: int) -> bytes:
    return _chosen()(secret, info, length)


def reference(secret: bytes, info: bytes, length: int) -> bytes:
    from cryptography.hazmat.primitives.hashes import SHA512
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(SHA512(), length, salt=None, info=info).derive(secret)


@cache
def _chosen() -> Callable[[bytes, bytes, int], bytes]:
    return reference if compiled.absence() else import_module(compiled.MODULE).hkdf_sha512
