"""What the server's commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..options import folder_option

FILE = click.Path(dir_okay=False, path_type=Path)


def server_folder(command: Callable[..., None]) -> Callable[..., None]:
    """`--dir`, for a command that needs the folder of an earlier release upgraded first."""

    @wraps(command)
    def upgraded(folder: Path, **given: Any) -> None:
        from pqcity_server.recovery.upgrade import upgrade

        upgrade(folder)
        command(folder, **given)

    return folder_option(upgraded)


def parse_time(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    from pqcity_core.observation import parse_time

    time = None if text is None else parse_time(text.strip())[0]
    if text is not None and time is None:
        raise click.BadParameter(f"{text!r} is not a time like 2026-03-01 or 2026-03-01T08:00Z.")
    return time
