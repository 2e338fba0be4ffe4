"""`pqcity server`: backup, restore and migrate."""

import time
from pathlib import Path

import click

from ..options import folder_option
from .options import FILE, server_folder


@click.command()
@server_folder
@click.argument("file", type=FILE)
def backup(folder: Path, file: Path) -> None:
    """Write the store, settings and root keys to one file. The server may be running."""
    from pqcity_server.recovery.backup import backup

    backup(folder, file)
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes). It holds the root keys: guard it.")


@click.command()
@folder_option
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--database", metavar="URL", help="A postgresql:// URL or `sqlite`, to restore into.")
@click.option("--after-theft", is_flag=True, help="Keep no card that enrolled after the backup.")
def restore(folder: Path, file: Path, database: str | None, after_theft: bool) -> None:
    """Restore a backup.

    The folder must be empty, or be that of the same server, stopped."""
    from pqcity_server.recovery.restore import restore

    taken, aside, active = restore(folder, file, database, after_theft=after_theft)
    when = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(taken))
    click.echo(f"Restored the backup of {when}. Nodes that may send: {active}.")
    if aside:
        click.echo(f"The old database is in {aside.parent}.")
    click.echo("Start it with `pqcity server run`. Nodes will send again what they kept.")


@click.command()
@server_folder
@click.argument("url")
def migrate(folder: Path, url: str) -> None:
    """Move the store from SQLite to PostgreSQL.

    The server must be stopped, and the database empty."""
    from pqcity_server.recovery.to_postgres import migrate

    aside = migrate(folder, url)
    click.echo(f"The store is on PostgreSQL, and server.toml says so. The old file is {aside}.")


COMMANDS = [backup, restore, migrate]
