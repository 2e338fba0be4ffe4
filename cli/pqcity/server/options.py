"""What the server's commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..options import folder_option

Command = Callable[..., None]
FILE = click.Path(dir_okay=False, path_type=Path)
policy_option = click.option(
    "--policy",
    type=click.Choice(["default", "level-5", "hybrid"], case_sensitive=False),
    help="Write this set of algorithms to server.toml.",
)
_TERMS = {
    "node": "Only this node, by name, label or pattern.",
    "source": "Only this source, by name or pattern.",
    "series": "Only this series, by its id at the source, name or pattern.",
    "district": "Only this district, by name or pattern.",
}
_TIMES = {
    "since": "From this time on, in the city's zone: 2026-03-01, or an age like 30d.",
    "until": "Before this time.",
}


def server_folder(command: Command) -> Command:
    """`--dir`, for a command that needs the folder of an earlier release upgraded first."""

    @wraps(command)
    def upgraded(folder: Path, **given: Any) -> None:
        from pqcity_server.recovery.upgrade import upgrade

        upgrade(folder)
        command(folder, **given)

    return folder_option(upgraded)


def term_options(*fields: str) -> Callable[[Command], Command]:
    """`--node` and the like. Each can be repeated, and arrives as a tuple."""

    def add(command: Command) -> Command:
        for field in reversed(fields):
            command = click.option(f"--{field}", multiple=True, help=_TERMS[field])(command)
        return command

    return add


def selection_options(command: Command) -> Command:
    """All the flags that choose series and times, as the argument `selection`. It stands below
    `server_folder`."""

    @wraps(command)
    def selecting(folder: Path, since: str | None, until: str | None, **given: Any) -> None:
        from pqcity_core.zones import zone_named
        from pqcity_server import config
        from pqcity_server.config.selection import Selection
        from pqcity_server.query.times import BadTime, read_range

        try:
            start, end = read_range(since, until, zone_named(config.load(folder).zone))
        except BadTime as error:
            raise click.UsageError(str(error)) from None
        terms = {field: given.pop(field) for field in _TERMS}
        command(folder, selection=Selection(**terms, since=start, until=end), **given)

    timed: Command = selecting
    for name, text in reversed(_TIMES.items()):
        timed = click.option(f"--{name}", metavar="TIME", help=text)(timed)
    return term_options(*_TERMS)(timed)
