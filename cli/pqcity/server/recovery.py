"""`pqcity server`: backup, restore and migrate."""

import time
from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from ..options import folder_option
from .install import start_command
from .options import FILE, server_folder


@click.command()
@server_folder
@click.argument("file", type=FILE)
def backup(folder: Path, file: Path) -> None:
    """Write the store, settings and root key to one file. The server may be running."""
    from pqcity_server.recovery.backup import backup

    backup(folder, file)
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes). It holds the root key: guard it.")


@click.command()
@folder_option
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--database", metavar="URL", help="A postgresql:// URL or `sqlite`, to restore into.")
@click.option("--after-theft", is_flag=True, help="Keep no card that enrolled after the backup.")
@click.option(
    "--rehearse",
    is_flag=True,
    help="Only check the backup: restore it under $TMPDIR or /var/tmp, audit it, and delete that.",
)
def restore(
    folder: Path, file: Path, database: str | None, after_theft: bool, rehearse: bool
) -> None:
    """Restore a backup.

    The folder must be empty, or be that of the same server, stopped."""
    from pqcity_server import config
    from pqcity_server.recovery.restore import restore

    if rehearse:
        if after_theft or database not in (None, "sqlite"):
            raise click.UsageError("--rehearse takes neither --database nor --after-theft.")
        _rehearse(file)
        return
    restored = restore(folder, file, database, after_theft=after_theft)
    when = _date(restored.taken)
    click.echo(f"Restored the backup of {when}. Nodes that may send: {restored.active}.")
    if restored.aside:
        click.echo(f"The old database is in {restored.aside.parent}.")
    settings = config.load(folder)
    if settings.recipients or settings.forward:
        click.echo(
            "Once started, it sends notices and forwards readings as the real server does. "
            "To only check a backup, use --rehearse and start nothing."
        )
    click.echo(f"Start it with `{start_command(folder)}`. Nodes will send again what they kept.")


def _rehearse(file: Path) -> None:
    from pqcity_server.evidence.background import audit_and_note
    from pqcity_server.recovery import archive, rehearsal

    with rehearsal.rehearse(file) as trial:
        when = _date(trial.restored.taken)
        click.echo(f"The backup is of {when}. Nodes that may send: {trial.restored.active}.")
        click.echo(f"Root fingerprint: {trial.root.hex()}")
        findings = audit_and_note(trial.folder, click.echo)
    if trial.holds_next_root:
        click.echo(archive.HOLDS_NEXT_ROOT, err=True)
    if findings:
        raise PqcityError("The backup's store is not what the nodes sent. Try an earlier backup.")
    if trial.mistake:
        raise PqcityError(f"The backup's store is sound, but its {trial.mistake}")
    click.echo("The backup can be restored. Nothing was changed.")


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(moment))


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
