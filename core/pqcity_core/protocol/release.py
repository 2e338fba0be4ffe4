"""A signed release of pqcity, and the decision whether a node may run it. No clock is read.

A node pins the fingerprint of one release key. A release carries every succession of keys so far,
so a node that skipped releases still finds its way from its pin to the key that signed.

Every later release is verified by the one before it. So these formats may only gain fields at
their ends, with defaults.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import zstandard
from msgspec import Meta, Struct

from ..errors import PqcityError
from .allow import is_sound
from .frames import Refused
from .keys import Digest, PublicKey, Purpose, SecretKey, Signer, Verifier

T = TypeVar("T")
MAX_SIGNED_BYTES = 4_000_000
MAX_MANIFEST_BYTES = 16_000_000  # decompressed
MAX_FILE_BYTES = 500_000_000
MAX_SUCCESSIONS = 64
PROBATION_SECONDS = 600

Version = Annotated[str, Meta(pattern=r"\A[0-9][A-Za-z0-9.+~-]{0,62}\Z")]
Architecture = Annotated[str, Meta(pattern=r"\A[a-z0-9]{1,16}\Z")]
Serial = Annotated[int, Meta(ge=1, le=2**53)]
Size = Annotated[int, Meta(ge=0, le=MAX_FILE_BYTES)]


class ReleaseRefused(PqcityError):
    """Its message is for the operator, and holds nothing that was not signed."""


class Build(Struct, frozen=True):
    """What a package says of itself."""

    version: Version
    architecture: Architecture  # Debian's name
    serial: Serial  # higher in each later version
    release_key: str = ""  # the fingerprint that the package pins, in hexadecimal


class File(Struct, array_like=True, frozen=True):
    path: str
    hash: Digest  # SHA-256 of its content
    size: Size
    packed_size: Size  # as one zstd frame, which is how it travels
    mode: Literal[0o644, 0o755]


class Manifest(Struct, frozen=True):
    version: Version
    architecture: Architecture
    serial: Serial
    files: list[File]
    links: dict[str, str] = {}  # symbolic ones, with their targets
    probation: Annotated[int, Meta(ge=10, le=86_400)] = PROBATION_SECONDS

    def __post_init__(self) -> None:
        """Each path stays inside the version's folder, and passes through no link or file."""
        paths = [*(file.path for file in self.files), *self.links]
        if len(taken := set(paths)) < len(paths):
            raise ValueError("a path occurs twice")
        for path in paths:
            if "\0" in path or {"", ".", ".."} & set(path.split("/")):
                raise ValueError(f"{path!r} is not a plain relative path")
        for folder in {path.rpartition("/")[0] for path in paths}:
            if taken & {*accumulate(folder.split("/"), "{}/{}".format)}:
                raise ValueError(f"{folder!r} is not a folder")


class Succession(Struct, array_like=True, frozen=True):
    """A release key's word that another has replaced it."""

    key: PublicKey
    successor: Digest
    signature: bytes


class ReleaseKey(Struct, frozen=True):
    secret: SecretKey
    successions: list[Succession] = []  # which lead to it, the oldest first

    def replaced_by(self, new: SecretKey) -> "ReleaseKey":
        if len(self.successions) >= MAX_SUCCESSIONS:
            raise PqcityError(f"A release key can be replaced only {MAX_SUCCESSIONS} times.")
        signer, successor = Signer(self.secret), new.public.fingerprint
        link = Succession(signer.public, successor, signer.sign(Purpose.RELEASE_KEY, successor))
        return ReleaseKey(new, [*self.successions, link])


class SignedRelease(Struct, array_like=True, frozen=True):
    successions: Annotated[list[Succession], Meta(max_length=MAX_SUCCESSIONS)]
    key: PublicKey
    manifest: bytes  # MessagePack in zstd
    signature: bytes


class Verified(NamedTuple):
    manifest: Manifest
    keys: list[bytes]  # fingerprints, from the trusted key to the one that signed


def sign(manifest: Manifest, key: ReleaseKey) -> bytes:
    packed = zstandard.compress(msgspec.msgpack.encode(manifest), 15)
    signature = Signer(key.secret).sign(Purpose.RELEASE, packed)
    signed = SignedRelease(key.successions, key.secret.public, packed, signature)
    return msgspec.msgpack.encode(signed)


def verify(data: bytes, trusted: bytes, running: Build) -> Verified:
    """Raises `ReleaseRefused` unless the key with the fingerprint `trusted`, or a successor, signed
    the release, and it is a later version for the same architecture."""
    verified = _authenticate(_signed_release(data), trusted)
    offered = verified.manifest
    if offered.architecture != running.architecture:
        raise ReleaseRefused(
            f"The release is for {offered.architecture}, and this node is {running.architecture}."
        )
    if offered.serial <= running.serial:
        raise ReleaseRefused(
            f"The release, {offered.version}, is not newer than this node's {running.version}."
        )
    return verified


def describe(data: bytes) -> Verified:
    """For a server, which pins no key: the release is whole, but anybody may have signed it."""
    signed = _signed_release(data)
    first = signed.successions[0].key if signed.successions else signed.key
    return _authenticate(signed, first.fingerprint)


def _signed_release(data: bytes) -> SignedRelease:
    if len(data) > MAX_SIGNED_BYTES:
        raise ReleaseRefused(f"The release's manifest is over {MAX_SIGNED_BYTES:,} bytes.")
    return _decode(data, SignedRelease, "The release is not signed, or is damaged.")


def _authenticate(signed: SignedRelease, trusted: bytes) -> Verified:
    keys = _follow(trusted, signed.successions)
    if signed.key.fingerprint != keys[-1]:
        raise ReleaseRefused(
            f"The release is not signed by the release key {trusted.hex()[:16]}, or a successor."
        )
    _check(signed.key, Purpose.RELEASE, signed.manifest, signed.signature)
    unreadable = "The release is signed, but this version cannot read its manifest."
    try:
        with zstandard.ZstdDecompressor().stream_reader(signed.manifest) as reader:
            text = reader.read(MAX_MANIFEST_BYTES)
    except zstandard.ZstdError:
        raise ReleaseRefused(unreadable) from None
    return Verified(_decode(text, Manifest, unreadable), keys)


def _follow(trusted: bytes, successions: Sequence[Succession]) -> list[bytes]:
    keys = [trusted]
    for link in successions:
        if link.key.fingerprint == keys[-1] and link.successor not in keys:
            _check(link.key, Purpose.RELEASE_KEY, link.successor, link.signature)
            keys.append(link.successor)
    return keys


def _check(key: PublicKey, purpose: Purpose, data: bytes, signature: bytes) -> None:
    if not is_sound(key.algorithm, "signature"):
        raise ReleaseRefused("The release key is not of a post-quantum algorithm that is known.")
    try:
        Verifier(key).check(purpose, data, signature)
    except Refused:
        raise ReleaseRefused(
            f"The release was altered: its {key.algorithm} signature does not hold."
        ) from None


def _decode(data: bytes, shape: type[T], complaint: str) -> T:
    try:
        return msgspec.msgpack.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ReleaseRefused(complaint) from None
