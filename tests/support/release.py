"""Earlier releases, taken from git's history, to run beside today's code."""

import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

FIRST, LAST = "ed5594c", "c0c423b"
CHECKOUT = Path(__file__).resolve().parents[2]
FOLDERS = ("pqclean", "core", "sensor-node", "gateway", "broker", "server", "cli")


@cache
def released(commit=LAST):
    """The command that runs that release's `pqcity`, on today's dependencies."""
    tree = CHECKOUT / "build" / f"release-{commit}"
    if not tree.exists():
        _unpack(commit, tree)
    path = os.pathsep.join(str(tree / folder) for folder in FOLDERS)
    return ["env", f"PYTHONPATH={path}", sys.executable, "-P", "-m", "pqcity"]


def _unpack(commit, tree):
    tree.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        archive, draft = Path(scratch, "release.tar"), Path(scratch, "release")
        command = ["git", "-C", CHECKOUT, "archive", "--output", archive, commit, *FOLDERS]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip(f"this checkout's history does not reach {commit}")
        with tarfile.open(archive) as files:
            files.extractall(draft, filter="data")
        with suppress(OSError):  # another test process came first
            draft.rename(tree)
