"""Times a command that writes a file, in a process of its own."""

import subprocess
import sys
import time
from pathlib import Path

from .. import units

HEADING = "| {} | Time |\n|---|--:|"


def timed(name: str, folder: Path, out: Path, *arguments: str) -> str:
    """A row for `pqcity server` with these arguments. It includes the program's start."""
    command = [sys.executable, "-P", "-m", "pqcity", "server", *arguments]
    began = time.perf_counter()
    subprocess.run([*command, "--dir", folder, "--out", out], check=True)
    return f"| {name} | {units.duration((time.perf_counter() - began) * 1e6)} |"
