"""A release as one file: a zip of the signed manifest, and of each file in zstd by its hash."""

import hashlib
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import zstandard

from ..errors import PqcityError
from ..protocol import release
from ..protocol.release import Build, File, Manifest, ReleaseKey, ReleaseRefused

SIGNED = "signed"
LEVEL = 19  # its window is 8 MB, which is what a node needs to unpack
MAX_WINDOW_BYTES = 1 << 23
CHUNK_BYTES = 1 << 18


class Content(NamedTuple):
    path: str
    data: bytes
    mode: Literal[0o644, 0o755] = 0o644


def write(
    path: Path,
    build: Build,
    contents: Iterable[Content],
    links: Mapping[str, str],
    key: ReleaseKey,
    *,
    probation: int = release.PROBATION_SECONDS,
    level: int = LEVEL,
) -> Manifest:
    """`links` is read once `contents` is exhausted."""
    files, packed_sizes = [], dict[bytes, int]()
    compressor, draft = zstandard.ZstdCompressor(level), path.with_name(f".{path.name}.part")
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, data, mode in contents:
                if (digest := hashlib.sha256(data).digest()) not in packed_sizes:
                    packed = compressor.compress(data)
                    archive.writestr(zipfile.ZipInfo(digest.hex()), packed)
                    packed_sizes[digest] = len(packed)
                files.append(File(name, digest, len(data), packed_sizes[digest], mode))
            manifest = Manifest(
                build.version, build.architecture, build.serial, files, dict(links), probation
            )
            archive.writestr(zipfile.ZipInfo(SIGNED), release.sign(manifest, key))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return manifest


class ReleaseFile:
    """Threads may share it. Raises `PqcityError` for what is no release, or a damaged one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reading():
            self._archive = zipfile.ZipFile(path)

    def signed(self) -> bytes:
        """What `release.verify` takes."""
        with self._reading(), self._archive.open(SIGNED) as member:
            return member.read(release.MAX_SIGNED_BYTES + 1)

    def packed(self, digest: bytes, offset: int, count: int) -> bytes:
        """A piece of the compressed file that has this hash."""
        with self._reading(), self._archive.open(digest.hex()) as member:
            member.seek(offset)
            return member.read(count)

    def check(self) -> release.Verified:
        """That it is signed, by whatever key, and holds each file as its manifest says."""
        verified = release.describe(self.signed())
        with self._reading(), Path(os.devnull).open("wb") as nowhere:
            for file in verified.manifest.files:
                with self._archive.open(file.hash.hex()) as member:
                    unpack(member, file, nowhere)
        return verified

    def close(self) -> None:
        self._archive.close()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError):
            raise PqcityError(
                f"{self._path} is not a whole release. Make one with `pqcity release sign`."
            ) from None


def unpack(packed: IO[bytes], file: File, out: IO[bytes]) -> None:
    """Raises `ReleaseRefused` unless it gives exactly `file`."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW_BYTES)
    try:
        with decompressor.stream_reader(packed, closefd=False) as reader:
            copy_checked(reader, file, out)
    except zstandard.ZstdError:
        raise altered(file) from None


def copy_checked(source: IO[bytes], file: File, out: IO[bytes]) -> None:
    """Writes at most `file.size` bytes, and raises `ReleaseRefused` unless they are `file`."""
    digest, left = hashlib.sha256(), file.size
    while left and (chunk := source.read(min(left, CHUNK_BYTES))):
        digest.update(chunk)
        out.write(chunk)
        left -= len(chunk)
    if left or source.read(1) or digest.digest() != file.hash:
        raise altered(file)


def altered(file: File) -> ReleaseRefused:
    return ReleaseRefused(f"The release was altered: {file.path} is not what was signed.")
