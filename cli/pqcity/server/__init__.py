"""`pqcity server`: setting one up, running it, and its fleet."""

import json
import time
from pathlib import Path
from threading import Event
from typing import Any

import click

from pqcity_core.errors import PqcityError

from ..options import folder_option, on_signal
from . import evidence, export, grafana, recovery
from .options import server_folder

PORT = click.IntRange(1, 65535)


@click.group()
def server() -> None:
    """Receive, verify and store readings."""


@server.command()
@folder_option
@click.option("--host", help="The name or address at which nodes reach this machine.")
@click.option("--http-port", type=PORT, help="For nodes.  [default: 8470]")
@click.option("--mqtt-port", type=PORT, help="For the broker.  [default: 8471]")
@click.option("--web-port", type=PORT, help="For the status page and the API.  [default: 8472]")
@click.option("--database", metavar="URL", help="A postgresql:// URL, instead of SQLite.")
def init(folder: Path, **given: Any) -> None:
    """Write server.toml and the keys."""
    from pqcity_server import config
    from pqcity_server.control import registry
    from pqcity_server.control.roots import Roots

    try:
        settings = config.ServerConfig(**{key: value for key, value in given.items() if value})
    except ValueError as error:
        raise PqcityError(str(error)) from None
    registry.init(folder, settings)
    click.echo(f"Wrote {folder / config.FILE}. Start it with `pqcity server run`.")
    click.echo(f"Root fingerprint: {Roots(folder).fingerprints[-1].hex()}")


@server.command()
@folder_option
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Needs PostgreSQL.")
def run(folder: Path, workers: int) -> None:
    """Serve, with a Mosquitto of its own unless server.toml names a broker."""
    from pqcity_server.run import run

    stop = Event()
    on_signal(stop.set)
    run(folder, stop, workers=workers)


@server.command()
@server_folder
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--count", type=click.IntRange(1, 100_000), help="Invite NAME-01, NAME-02 and so on.")
@click.option(
    "--hours", type=click.FloatRange(0, 1e6, min_open=True), default=168, show_default=True
)
@click.option("--replace", is_flag=True, help="Give an enrolled name to a new card.")
@click.option("--url", help="Where the node reaches the server, such as through a gateway.")
def invite(folder: Path, names: tuple[str, ...], count: int | None, **how: Any) -> None:
    """Print a one-time token. For several nodes, print each name, a tab and its token."""
    from pqcity_server.control import registry

    if count:
        width = max(2, len(str(count)))
        names = tuple(f"{name}-{n:0{width}}" for name in names for n in range(1, count + 1))
    for name, token in zip(names, registry.invite(folder, names, **how), strict=True):
        click.echo(f"{name}\t{token.text()}" if count or len(names) > 1 else token.text())


@server.command()
@server_folder
@click.option("--json", "as_json", is_flag=True)
def nodes(folder: Path, as_json: bool) -> None:
    """List the fleet."""
    from rich.console import Console
    from rich.table import Table

    from pqcity_server.store import open_store

    columns: tuple[str, ...] = (
        "node",
        "state",
        "last_seen",
        "kem",
        "signature",
        "backlog",
        "source_errors",
    )
    columns += ("lost", "quarantined")
    with open_store(folder, read_only=True) as db:
        rows = db.rows(f"SELECT {', '.join(columns)} FROM nodes ORDER BY node")
    if as_json:
        click.echo(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))
        return
    table = Table(*(column.replace("_", " ") for column in columns), box=None)
    for name, state, seen, *rest in rows:
        when = seen and time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(seen))
        cells = ("" if cell is None else str(cell) for cell in (name, state, when, *rest))
        table.add_row(*("".join(filter(str.isprintable, cell)) for cell in cells))
    console = Console(markup=False, emoji=False)
    console.width = console.width if console.is_terminal else 10_000
    console.print(table)


@server.command()
@server_folder
@click.argument("name")
def revoke(folder: Path, name: str) -> None:
    """Refuse a node from its next frame on, and close its broker account."""
    from pqcity_server.control import registry

    registry.revoke(folder, name)
    click.echo(f"Revoked {name}. Its stored readings stay.")


@server.command()
@server_folder
@click.option("--root", is_flag=True, help="Also move to the announced successor of the root key.")
@click.option("--erase-now", is_flag=True, help="Erase the old KEM secrets with no grace period.")
def rotate(folder: Path, root: bool, erase_now: bool) -> None:
    """Retire the KEM keys. Nodes take up the new ones by themselves."""
    from pqcity_server.control import registry
    from pqcity_server.control.authority import Authority
    from pqcity_server.store import open_store

    with open_store(folder) as db:
        retired = registry.rotate(
            authority := Authority(folder), db, root=root, erase_now=erase_now
        )
    if root:
        click.echo(f"Root fingerprint: {authority.roots.fingerprints[-1].hex()}")
        click.echo("Take a new backup: earlier ones lack the next root.")
    click.echo(f"KEM keys retired: {retired}")


for command in (*export.COMMANDS, *grafana.COMMANDS, *recovery.COMMANDS, *evidence.COMMANDS):
    server.add_command(command)
