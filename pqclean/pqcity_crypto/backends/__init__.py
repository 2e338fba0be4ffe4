"""The libraries behind the algorithms. Each has a module here, imported when it is first used.

A module's `load(row, backend)` gives a `Primitive`, or a `Cipher`. It may assume that public keys,
ciphertexts and signatures are no longer or shorter than the table allows, and it raises
`ValueError` for whatever else is malformed: `guard` does the rest.
"""

import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Generic, NamedTuple, TypeVar

from .. import compiled
from ..interface import Decapsulate, Encapsulate, Sign, Verify

SEED = "seed"
"""The format of secret keys that are the seed from which the standard derives the key pair."""
EXPANDED = "expanded"
"""The format of secret keys in their specification's full encoding."""
PKCS8 = "pkcs8"
"""The format of RSA's secret keys: DER, unencrypted."""

Public = TypeVar("Public")
Secret = TypeVar("Secret")


class Primitive(NamedTuple, Generic[Public, Secret]):
    key_format: str
    generate: Callable[[], tuple[bytes, bytes]]
    with_public: Callable[[bytes], Public]
    with_secret: Callable[[bytes], Secret]


RawKem = Primitive[Encapsulate, Decapsulate]
RawSignature = Primitive[Verify, Sign]


BRIDGE = f"{sys.prefix}/share/pqcity/bouncycastle"
"""Where `make lab` puts Bouncy Castle and the class that serves it."""


class Backend(NamedTuple):
    module: str
    """The module here that wraps it."""
    package: str
    """The Python package whose presence means that it is installed."""
    remedy: str


_LAB = Backend("lab", "pqcity_lab", "run `make lab` in pqcity's source folder")
_PQCRYPTO = "run `pip install pqcrypto==0.4.0` on 64-bit Linux with Python 3.14 or earlier"

BACKENDS = {
    "native": Backend("native", compiled.MODULE, compiled.REMEDY),
    "fn-dsa": Backend("falcon", compiled.MODULE, compiled.REMEDY),
    "hqc-kem": Backend("hqc", compiled.MODULE, compiled.REMEDY),
    "cryptography": Backend("cryptography", "cryptography", "run `pip install cryptography`"),
    "pycryptodome": Backend("pycryptodome", "Crypto", "run `pip install 'pycryptodome==4.8.*'`"),
    "pqclean": Backend("pqclean", "pqcrypto", _PQCRYPTO),
    "pqclean-rs": _LAB,
    "liboqs": _LAB,
    "pqc-kyber": _LAB,
    "sqisign-rs": _LAB,
    "bouncycastle": Backend("bouncycastle", "", _LAB.remedy),
}
COMPILED = tuple(name for name, backend in BACKENDS.items() if backend.package == compiled.MODULE)
"""The back ends in the compiled core."""
DEFAULT_INSTALL = (*COMPILED, "cryptography", "pycryptodome", "pqclean")
"""The back ends that come with pqcity, where they have wheels or compile."""


def installed(backend: str) -> bool:
    """Looks without importing."""
    if backend in COMPILED:
        return not compiled.absence()
    if backend == "bouncycastle":
        from shutil import which

        return os.access(f"{BRIDGE}/Bridge.class", os.R_OK) and which("java") is not None
    found = find_spec(BACKENDS[backend].package)
    if found and backend == "pqclean":
        # pqcrypto 1 is another library under the same name, and all that pip finds on Python 3.15.
        return os.access(f"{found.origin}".replace("__init__.py", "_kem"), os.F_OK)
    return found is not None
