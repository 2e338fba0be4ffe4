"""The folder that the service fills with a release's changed files. It survives a restart."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from pqcity_core.disk import files, release_file
from pqcity_core.protocol.release import File, Manifest, ReleaseRefused

from .layout import Layout

FOLDER, SIGNED, FILES = "update", "signed", "files"
SPARE_BYTES = 50_000_000  # for folders and bytecode, and so that the outbox can still grow


class Staging:
    """For one thread at a time. Any method may raise `ReleaseRefused` or `OSError`."""

    def __init__(self, folder: Path, layout: Layout) -> None:
        self._state, self._folder, self._layout = folder, folder / FOLDER, layout

    def signed(self) -> bytes | None:
        """What `begin` last took, so that a restart need not fetch it again."""
        with suppress(FileNotFoundError):
            return (self._folder / SIGNED).read_bytes()
        return None

    def begin(self, signed: bytes) -> tuple[Manifest, list[File]]:
        """Verifies the release, and lists the files that are still to be fetched.

        It hashes the version that runs, which takes seconds: not for the main thread.
        """
        manifest, kept = self._layout.verify(signed).manifest, self._layout.kept()
        changed = [file for file in manifest.files if not holds(kept / file.path, file)]
        wanted = {path for file in changed for path in (self._whole(file), self._part(file))}
        for path in {*self._folder.glob(f"{FILES}/*")} - wanted:
            path.unlink()
        missing = {file.hash: file for file in changed if not holds(self._whole(file), file)}
        # The helper copies what is staged, and a probation may copy the outbox.
        needed = sum(file.size for file in (*changed, *missing.values()))
        check_room(self._state, needed + sum(map(_size, self._state.glob("*.db"))))
        if signed != self.signed():
            files.write(self._folder / SIGNED, signed)
        (self._folder / FILES).mkdir(exist_ok=True)
        return manifest, list(missing.values())

    def offset(self, file: File) -> int:
        """How many of its `packed_size` bytes are here."""
        if self._whole(file).exists() and holds(self._whole(file), file):
            return file.packed_size
        if _size(self._part(file)) >= file.packed_size:  # it was cut off while it unpacked
            self._part(file).unlink()
        return _size(self._part(file))

    def add(self, file: File, piece: bytes) -> bool:
        """Appends compressed bytes at `offset`, and says whether the file is complete. One that
        turns out not to be what was signed is dropped, and refused."""
        with self._part(file).open("ab") as part:
            part.write(piece[: file.packed_size - part.tell()])
            if part.tell() < file.packed_size:
                return False
        try:
            with self._part(file).open("rb") as packed, self._whole(file).open("wb") as whole:
                release_file.unpack(packed, file, whole)
        except (ReleaseRefused, OSError):
            self._whole(file).unlink(missing_ok=True)
            raise
        finally:
            self._part(file).unlink()
        return True

    def clear(self) -> None:
        shutil.rmtree(self._folder / FILES, ignore_errors=True)
        (self._folder / SIGNED).unlink(missing_ok=True)

    def _whole(self, file: File) -> Path:
        return self._folder / FILES / file.hash.hex()

    def _part(self, file: File) -> Path:
        return self._whole(file).with_suffix(f".{file.packed_size}.zst")


def holds(path: Path, file: File) -> bool:
    with suppress(OSError):
        if not path.is_symlink() and path.stat().st_size == file.size:
            with path.open("rb") as content:
                return hashlib.file_digest(content, "sha256").digest() == file.hash
    return False


def check_room(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < (needed := needed + SPARE_BYTES):
        raise ReleaseRefused(
            f"The disk is too full: the update needs {needed / 1e6:,.0f} MB, and "
            f"{free / 1e6:,.0f} MB are free."
        )


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
