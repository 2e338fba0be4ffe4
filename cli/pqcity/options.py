"""What the commands share."""

import os
import signal
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from pqcity_core.errors import PqcityError

F = TypeVar("F", bound=Callable[..., Any])
FOLDER = click.Path(file_okay=False, readable=False, path_type=Path)


def current_role() -> str:
    """`server`, `node` and `gateway` each have a folder and a service, and can share a machine."""
    role = click.get_current_context().find_root().invoked_subcommand
    return role if role in ("server", "gateway") else "node"


def _choose_folder(context: click.Context, _: object, given: Path | None) -> Path:
    from pqcity_core.systemd.install import installed_folder, restore_owner

    role = current_role()
    folder = given or installed_folder(role) or Path.home() / ".pqcity" / role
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


def install_options(command: F) -> F:
    """Those of every role's `install`. The package's upgrade gives --units-only."""
    options: list[Callable[[F], F]] = [
        click.option(
            "--dir",
            "folder",
            envvar="PQCITY_DIR",
            type=FOLDER,
            help="The service's folder.  [default: the one in use, or a new one in /var/lib]",
        ),
        click.option(
            "--root",
            type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
            help="Install into the image mounted here, or / in a chroot, and start nothing.",
        ),
        click.option(
            "--print", "only_print", is_flag=True, help="Print the units and change nothing."
        ),
        click.option("--units-only", is_flag=True, hidden=True),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def absolute(path: Path) -> Path:
    """With no `..` in it, as a unit needs."""
    return Path(os.path.normpath(path.absolute()))


def print_units(texts: Mapping[str, str]) -> None:
    from pqcity_core.systemd.install import UNITS

    click.echo("\n".join(f"# /{UNITS}/{name}\n{text}" for name, text in texts.items()), nl=False)


def bypass_proxy_on_loopback() -> None:
    """For this process and its children. A site's proxy cannot reach this machine's own ports."""
    from urllib.request import getproxies_environment

    proxies = getproxies_environment()
    exempt = proxies.pop("no", "")
    if proxies and exempt != "*":
        os.environ["no_proxy"] = f"127.0.0.1,localhost,{exempt}".rstrip(",")


def on_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:
            signal.signal(number, lambda *_: stop())
