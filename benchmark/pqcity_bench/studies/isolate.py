"""Calling a function in a new interpreter: its memory is its own, and a crash ends only it."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from ..machine import kilobytes, read

T = TypeVar("T")


class Failed(Exception):
    """One measurement went wrong. The run records why, and goes on."""


def isolated(function: Callable[..., T], *arguments: object, limit: float) -> T:
    """`function` must be importable by name. After `limit` seconds it is stopped."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as m; m.answer()"]
    call = pickle.dumps((function, arguments))
    try:
        done = subprocess.run(command, input=call, capture_output=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        raise Failed(f"stopped after {limit:g} s") from None
    if done.returncode < 0:
        raise Failed(f"crashed: {signal.strsignal(-done.returncode)}")
    if done.returncode:
        raise Failed(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return cast(T, pickle.loads(done.stdout))


def answer() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever a library prints stays out of the results
        try:
            pickle.dump(function(*arguments), results)
        except Failed as error:
            sys.exit(str(error))


def peak_kb(process: str = "self") -> int | None:
    """Peak resident memory, with that of children: a back end may run Java. None off Linux."""
    own = kilobytes(Path("/proc", process, "status"), "VmHWM")
    lists = Path("/proc", process).glob("task/*/children")
    return own and own + sum(peak_kb(child) or 0 for path in lists for child in read(path).split())
