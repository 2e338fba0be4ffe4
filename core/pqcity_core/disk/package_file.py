"""Reads a version's folder out of pqcity's Debian package, on a machine that has no dpkg too."""

import io
import lzma
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..errors import PqcityError
from ..machine import BUILD
from ..protocol.release import Build
from .release_file import Content

HOME = "/usr/lib/pqcity/"
_AR_MAGIC, _AR_HEADER_BYTES = b"!<arch>\n", 60


class PackageFile:
    """Raises `PqcityError` for anything else, or a damaged one."""

    def __init__(self, path: Path) -> None:
        self._path, self.links = path, dict[str, str]()
        with self._reading():
            self.contents = list(self._contents())
            about = {content.path: content.data for content in self.contents}[BUILD]
            self.build = msgspec.json.decode(about, type=Build)

    def _contents(self) -> Iterator[Content]:
        with tarfile.open(fileobj=io.BytesIO(lzma.decompress(self._data())), mode="r:") as archive:
            for member in archive:
                whole = posixpath.normpath(f"/{member.name}")
                if not whole.startswith(HOME) or member.isdir():
                    continue
                if member.issym():
                    self.links[whole.removeprefix(HOME)] = _link_target(whole, member.linkname)
                elif content := archive.extractfile(member):
                    path, data = whole.removeprefix(HOME), content.read()
                    yield Content(path, data, 0o755 if member.mode & 0o100 else 0o644)

    def _data(self) -> bytes:
        with self._path.open("rb") as file:
            if file.read(len(_AR_MAGIC)) == _AR_MAGIC:
                while header := file.read(_AR_HEADER_BYTES):
                    size = abs(int(header[48:58]))
                    if header.startswith(b"data.tar.xz"):
                        return file.read(size)
                    file.seek(size + size % 2, io.SEEK_CUR)
        raise KeyError

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError, msgspec.DecodeError, lzma.LZMAError, tarfile.TarError):
            raise PqcityError(
                f"{self._path} is not a whole package of pqcity. Make one with `make deb`."
            ) from None


def _link_target(link: str, target: str) -> str:
    """A link that leaves the folder becomes absolute, since a release's folder is elsewhere."""
    reached = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return target if reached.startswith(HOME) and not target.startswith("/") else reached
