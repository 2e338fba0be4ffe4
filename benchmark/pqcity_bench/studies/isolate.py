"""Calling functions in another interpreter: its memory is its own, and a crash ends only it."""

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TypeVar, cast

from .. import machine

T = TypeVar("T")


class Failed(Exception):
    """One measurement went wrong. The run records why, and goes on."""


class Worker:
    """An interpreter that starts at the first call, and again after it crashes or is closed."""

    def __init__(self, python: Sequence[str] = (sys.executable,)) -> None:
        self._command = [*python, "-P", "-c", f"import {__name__} as m; m.serve()"]
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., T], *arguments: object, limit: float) -> T:
        """`function` must be importable by name. After `limit` seconds it is stopped."""
        process = self._process = self._process or subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            if not select.select([process.stdout], [], [], limit)[0]:
                self.close()
                raise Failed(f"stopped after {limit:g} s")
            problem, result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = process.wait()
            self.close()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Failed(f"crashed: {cause}") from None
        if problem:
            raise Failed(problem)
        return cast(T, result)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


def isolated(function: Callable[..., T], *arguments: object, limit: float) -> T:
    """One call, in an interpreter of its own."""
    with closing(Worker()) as worker:
        return worker.call(function, *arguments, limit=limit)


def serve() -> None:
    """A worker's side: answers each call with a problem, or with "" and the result."""
    with os.fdopen(0, "rb") as calls, os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a library prints stays out of the answers
        while calls.peek(1):
            try:
                function, arguments = pickle.load(calls)
                answer = "", function(*arguments)
            except Failed as error:
                answer = str(error), None
            except Exception as error:
                answer = f"{type(error).__name__}: {error}", None
            pickle.dump(answer, answers)
            answers.flush()


def peak_kb(pid: int | None = None) -> int | None:
    """Peak resident memory, with that of children: a back end may run Java. None off Linux."""
    pid = pid or os.getpid()
    of_children = sum(peak_kb(child) or 0 for child in machine.children(pid))
    return machine.peak_kb(pid) + of_children or None
