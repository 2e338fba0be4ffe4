"""Times the commands that write files, each in a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .. import units

HEADING = "| {} | Time | Processor | Size |\n|---|--:|--:|--:|"


def table(folder: Path, fast_node: str) -> Iterator[str]:
    yield HEADING.format("Export")
    for name, flags in {
        "All series, two hours": ("--since", "2h"),
        "A node": ("--node", "pi-00002"),
        "The busiest node, a day": ("--node", fast_node, "--since", "1d"),
        "A district's hourly means": ("--district", "District 1", "--hourly"),
    }.items():
        yield timed(name, folder, folder.with_name("export.csv"), "export", *flags)


def timed(name: str, folder: Path, out: Path, *arguments: str) -> str:
    """A row for `pqcity server` with these arguments. It includes the program's start."""
    command = [sys.executable, "-m", "pqcity", "server", *arguments]
    began, before = time.perf_counter(), os.times()
    subprocess.run([*command, "--dir", folder, "--out", out], check=True)
    passed, after = time.perf_counter() - began, os.times()
    computed = after.children_user + after.children_system
    computed -= before.children_user + before.children_system
    times = " | ".join(units.duration(seconds * 1e6) for seconds in (passed, computed))
    size = units.size(out.stat().st_size)
    out.unlink()
    return f"| {name} | {times} | {size} |"
