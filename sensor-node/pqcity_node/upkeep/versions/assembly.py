"""Builds a release's folder, as root. Each file is what the signed manifest says, or none is used.

The service owns the staging folder and may change it at any moment. So root follows no link there,
writes nothing there, and hashes the very bytes that it copies.
"""

import compileall
import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import IO

from pqcity_core import machine
from pqcity_core.disk import files, release_file
from pqcity_core.protocol.release import Build, File, Manifest, ReleaseRefused

from .layout import Layout
from .staging import FILES, FOLDER, check_room, holds

# As in the package's pqcity.rtupdate: large, and never loaded by a node.
NOT_COMPILED = re.compile(r"/(apprise/plugins|pygments/lexers)/")


@contextmanager
def open_staged(state: Path, *names: str) -> Iterator[IO[bytes]]:
    """A plain file of the service's own, in its staging folder. Raises `ReleaseRefused`."""
    with ExitStack() as opened:
        try:
            at = os.open(state, os.O_PATH | os.O_DIRECTORY)
            opened.callback(os.close, at)
            owner = os.fstat(at).st_uid
            for name in (FOLDER, *names):  # O_PATH opens no device, and waits for no pipe
                at = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=at)
                opened.callback(os.close, at)
            found = os.fstat(at)
        except OSError:
            found = None
        if not (found and stat.S_ISREG(found.st_mode) and found.st_uid == owner):
            raise ReleaseRefused(f"The staged release lacks {'/'.join(names)}.")
        yield opened.enter_context(Path(f"/proc/self/fd/{at}").open("rb"))


def assemble(layout: Layout, state: Path, manifest: Manifest) -> Path:
    """Returns the folder, all of which is on disk. No link leads to it yet."""
    kept, home = layout.kept(), layout.folder / str(manifest.serial)
    home.mkdir()
    unlinked = [file for file in manifest.files if not _link(kept, home, file)]
    check_room(home, sum(file.size for file in unlinked))
    for file in unlinked:
        with (home / file.path).open("xb") as out, _content(kept, state, file) as content:
            release_file.copy_checked(content, file, out)
            os.fchmod(out.fileno(), file.mode)
    for path, target in manifest.links.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).symlink_to(target)
    _check_build(home, manifest)
    for file in manifest.files:  # the service cannot write bytecode
        is_module = file.path.endswith(".py") and not NOT_COMPILED.search(file.path)
        if is_module and not Path(cache_from_source(home / file.path)).exists():
            compileall.compile_file(home / file.path, quiet=2)
    os.sync()
    return home


def remove_unused(layout: Layout) -> None:
    """Every release's folder but the kept one's. Not while one is on probation."""
    kept = layout.kept()
    for path in layout.folder.glob("[0-9]*"):
        if path.resolve() != kept:
            shutil.rmtree(path)


def _link(kept: Path, home: Path, file: File) -> bool:
    """Whether the kept version has the file, which the two then share, with its bytecode."""
    old, new = kept / file.path, home / file.path
    new.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(old, new, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        return False  # it is new, or /usr and /var are different file systems
    if not (holds(new, file) and stat.S_IMODE(new.stat().st_mode) == file.mode):
        new.unlink()
        return False
    if file.path.endswith(".py"):
        with suppress(FileNotFoundError):
            (bytecode := Path(cache_from_source(new))).parent.mkdir(exist_ok=True)
            os.link(cache_from_source(old), bytecode)
    return True


@contextmanager
def _content(kept: Path, state: Path, file: File) -> Iterator[IO[bytes]]:
    old = kept / file.path
    with (
        old.open("rb") if holds(old, file) else open_staged(state, FILES, file.hash.hex()) as found
    ):
        yield found


def _check_build(home: Path, manifest: Manifest) -> None:
    """The next release is judged by this file, so it must not lower the serial."""
    build = files.load(home / machine.BUILD, Build) if (home / machine.BUILD).exists() else None
    signed = manifest.version, manifest.architecture, manifest.serial
    if not build or (build.version, build.architecture, build.serial) != signed:
        raise ReleaseRefused(f"The release's {machine.BUILD} disagrees with its manifest.")
