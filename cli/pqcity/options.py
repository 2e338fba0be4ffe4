"""What the commands share."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _default_folder() -> Path:
    """A folder of its own for `server`, `node` and `gateway`, so that they can share a machine."""
    context = click.get_current_context()
    return Path.home() / ".pqcity" / str((context.parent or context).command.name)


def folder_option(command: F) -> F:
    return click.option(
        "--dir",
        "folder",
        envvar="PQCITY_DIR",
        type=click.Path(file_okay=False, path_type=Path),
        default=_default_folder,
        help="Where the state is kept.  [default: $PQCITY_DIR, or a folder in ~/.pqcity]",
    )(command)


def on_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:
            signal.signal(number, lambda *_: stop())
