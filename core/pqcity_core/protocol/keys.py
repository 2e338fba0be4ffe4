"""Keys, their ids, signatures under a label for each purpose, and key derivation."""

import hashlib
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Annotated

from msgspec import Meta, Struct

import pqcity_crypto as crypto
from pqcity_crypto.compiled import key_behind
from pqcity_crypto.kdf import hkdf_sha512

from .frames import Reason, Refused
from .limits import NODE_NAME

DEFAULT_KEM = "X-Wing"
DEFAULT_SIGNATURE = "ML-DSA-65"
DEFAULT_CIPHER = "AES-256-GCM"
ZERO_NONCE = bytes(12)  # for keys that encrypt exactly once

Id = Annotated[bytes, Meta(min_length=16, max_length=16)]
Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
Name = Annotated[str, Meta(pattern=NODE_NAME)]
Word = Annotated[str, Meta(max_length=100, pattern=r"\A[ -~]*\Z")]


class Purpose(Enum):
    KEY = b"pqcity/1 key\0"
    INVITE = b"pqcity/1 invite\0"
    ROOT = b"pqcity/1 root\0"
    CERTIFICATE = b"pqcity/1 certificate\0"
    WELCOME = b"pqcity/1 welcome\0"
    ENROL = b"pqcity/1 enrol\0"
    ENROLLED = b"pqcity/1 enrolled\0"
    ENDORSE = b"pqcity/1 endorse\0"
    SYNC = b"pqcity/1 sync\0"
    TERMS = b"pqcity/1 terms\0"
    MESSAGE = b"pqcity/1 message\0"
    ADMISSION = b"pqcity/2 certificate\0"  # admits a node, and counts in no proof
    SEED = b"pqcity/2 seed\0"
    ERASURE = b"pqcity/2 erasure\0"
    MARK = b"pqcity/2 mark\0"
    CHECKPOINT = b"pqcity/2 checkpoint\0"
    PROOF = b"pqcity/2 proof\0"
    SETTINGS = b"pqcity/2 settings\0"
    PIECE = b"pqcity/2 piece\0"
    LEDGER_COPY = b"pqcity/2 ledger copy\0"
    TRIAL_SYNC = b"pqcity/2 trial sync\0"
    TRIAL_TERMS = b"pqcity/2 trial terms\0"
    TRIAL_MESSAGE = b"pqcity/2 trial message\0"
    EXAMINATION = b"pqcity/2 examination\0"
    RELEASE = b"pqcity/2 release\0"
    RELEASE_KEY = b"pqcity/2 release key\0"
    BRIDGE = b"pqcity/2 bridge\0"
    HANDOVER = b"pqcity/2 handover\0"
    IDENTITY = b"pqcity/2 identity\0"


class PublicKey(Struct, array_like=True, frozen=True):
    algorithm: Word
    data: bytes

    @property
    def fingerprint(self) -> bytes:
        named = Purpose.KEY.value + self.algorithm.encode() + b"\0"
        return hashlib.sha256(named + self.data).digest()

    @property
    def id(self) -> bytes:
        return self.fingerprint[:16]


class SecretKey(Struct, frozen=True):
    public: PublicKey
    format: str
    secret: bytes

    @classmethod
    def generate(cls, scheme: crypto.Scheme) -> "SecretKey":
        public, secret = scheme.generate()
        return cls(PublicKey(scheme.name, public), scheme.key_format, secret)

    def __repr__(self) -> str:
        return f"SecretKey({self.public.algorithm} {self.public.id.hex()})"


class Signer:
    def __init__(self, key: SecretKey, backend: str | None = None) -> None:
        scheme = crypto.signature(key.public.algorithm, backend, key.format)
        self.public, self.id, self.backend = key.public, key.public.id, scheme.backend
        self._sign = scheme.signer(key.secret)

    def sign(self, purpose: Purpose, data: bytes) -> bytes:
        return self._sign(purpose.value + data)


class Verifier:
    def __init__(self, key: PublicKey, backend: str | None = None) -> None:
        try:
            scheme = crypto.signature(key.algorithm, backend)
            self._verify = scheme.verifier(key.data)
        except crypto.CryptoError:
            raise Refused(Reason.BAD_SIGNATURE) from None
        self.algorithm, self.backend = scheme.name, scheme.backend
        self.compiled = key_behind(self._verify)

    def holds(self, purpose: Purpose, data: bytes, signature: bytes) -> bool:
        return self._verify(purpose.value + data, signature)

    def check(self, purpose: Purpose, data: bytes, signature: bytes) -> None:
        if not self.holds(purpose, data, signature):
            raise Refused(Reason.BAD_SIGNATURE)


class Encapsulator:
    def __init__(self, key: PublicKey, backend: str | None = None) -> None:
        scheme = crypto.kem(key.algorithm, backend)
        self.id, self.algorithm, self.backend = key.id, scheme.name, scheme.backend
        self.encapsulate = scheme.encapsulator(key.data)


class Decapsulator:
    def __init__(self, key: SecretKey, backend: str | None = None) -> None:
        scheme = crypto.kem(key.public.algorithm, backend, key.format)
        self.id, self.algorithm, self.backend = key.public.id, scheme.name, scheme.backend
        self._decapsulate = scheme.decapsulator(key.secret)
        self.compiled = key_behind(self._decapsulate)

    def decapsulate(self, ciphertext: bytes) -> bytes:
        try:
            return self._decapsulate(ciphertext)
        except crypto.CryptoError:
            raise Refused(Reason.BAD_CIPHERTEXT) from None


def decrypt(cipher: crypto.Cipher, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
    try:
        return cipher.decrypt(key, nonce, data, context)
    except crypto.CryptoError:
        raise Refused(Reason.BAD_CIPHERTEXT) from None


def derive(secret: bytes, purpose: Purpose, transcript: bytes, count: int = 1) -> list[bytes]:
    """`count` independent 32-byte keys, bound to the purpose and to all of the transcript."""
    info = purpose.value + hashlib.sha512(transcript).digest()
    keys = hkdf_sha512(secret, info, 32 * count)
    return [keys[start : start + 32] for start in range(0, len(keys), 32)]


def standard_name(name: str, kind: str) -> str:
    """The table's spelling of a name from a config file. Raises `ValueError`."""
    try:
        row = crypto.algorithm(name)
    except crypto.CryptoError as error:
        raise ValueError(f"{kind}: {error}") from None
    if row.kind != kind:
        raise ValueError(f"{row.name} is a {row.kind}, not a {kind}. See `pqcity algorithms`.")
    return row.name


def standard_backends(chosen: Mapping[str, str]) -> dict[str, str]:
    """A config file's `[backends]`, keyed by the table's spellings. Raises `ValueError`."""
    load: dict[str, Callable[[str, str], crypto.Scheme | crypto.Cipher]]
    load = {"kem": crypto.kem, "signature": crypto.signature, "cipher": crypto.cipher}
    try:
        rows = {crypto.algorithm(name).name: backend for name, backend in chosen.items()}
        return {
            name: load[crypto.algorithm(name).kind](name, backend).backend
            for name, backend in rows.items()
        }
    except crypto.CryptoError as error:
        raise ValueError(f"backends: {error}") from None
