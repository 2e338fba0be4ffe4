"""What the server's commands share."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..options import folder_option

FILE = click.Path(dir_okay=False, path_type=Path)
# There is no "m", which one user means as minutes and the next as months.
_SECONDS = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1),
    **dict.fromkeys(["min", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 7 * 86400),
}


def server_folder(command: Callable[..., None]) -> Callable[..., None]:
    """`--dir`, for a command that needs the folder of an earlier release upgraded first."""

    @wraps(command)
    def upgraded(folder: Path, **given: Any) -> None:
        from pqcity_server.recovery.upgrade import upgrade

        upgrade(folder)
        command(folder, **given)

    return folder_option(upgraded)


def parse_time(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    return None if text is None else read_time(text, UTC)


def read_time(text: str, zone: tzinfo) -> float:
    """A time, which is in `zone` unless it names one, or an age such as `30d`."""
    from pqcity_core.observation import parse_time

    age = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+)", text.strip().lower())
    if age and age[2] in _SECONDS:
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    moment, zoneless = parse_time(text.strip())
    if moment is None:
        raise click.BadParameter(
            f"{text!r} is not a time like 2026-03-01 or 2026-03-01T08:00Z,"
            " or an age like 90min, 12h, 30d or 2w."
        )
    if zoneless:
        return datetime.fromtimestamp(moment, UTC).replace(tzinfo=zone).timestamp()
    return moment
