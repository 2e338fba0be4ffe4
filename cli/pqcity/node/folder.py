"""The `--dir` of a node or a gateway."""

import os
from functools import partial
from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from ..options import F

FOLDER = click.Path(file_okay=False, readable=False, path_type=Path)


def current_role() -> str:
    return (
        "gateway"
        if click.get_current_context().find_root().invoked_subcommand == "gateway"
        else "node"
    )


def _choose_folder(context: click.Context, _: object, given: Path | None) -> Path:
    from pqcity_node.install import installed_folder, restore_owner

    folder = given or installed_folder(current_role()) or Path.home() / ".pqcity" / current_role()
    if folder.exists() and not os.access(folder, os.R_OK | os.X_OK):
        raise PqcityError(f"{folder} belongs to another user. Use sudo, or give another --dir.")
    context.call_on_close(partial(restore_owner, folder))
    return folder


def folder_option(command: F) -> F:
    """Finds the installed service's folder, and under sudo leaves no file of root's in it."""
    usual = "$PQCITY_DIR, the installed service's, or a folder in ~/.pqcity"
    return click.option(
        "--dir",
        "folder",
        envvar="PQCITY_DIR",
        type=FOLDER,
        callback=_choose_folder,
        help=f"Where the state is kept.  [default: {usual}]",
    )(command)
