"""`pqcity server install`, and the backup that its timer takes."""

from pathlib import Path

import click

from ..options import FOLDER, absolute, install_options, print_units
from .options import policy_option, server_folder


@click.command()
@install_options
@click.option("--host", help="Set up a new server, which nodes reach at this name or address.")
@click.option(
    "--backups", type=FOLDER, help="For the daily backups.  [default: /var/backups/pqcity-server]"
)
@click.option("--keep", type=click.IntRange(1, 10_000), help="How many of them.  [default: 7]")
@policy_option
def install(
    folder: Path | None,
    root: Path | None,
    only_print: bool,
    units_only: bool,
    host: str | None,
    backups: Path | None,
    keep: int | None,
    policy: str | None,
) -> None:
    """Set up the systemd service and daily backups, and start it.

    The service has a user of its own. Run again, this keeps the choices that you leave out."""
    from pqcity_core.systemd import install as systemd
    from pqcity_core.systemd.units import this_program
    from pqcity_server import config, install

    if host and root:
        raise click.UsageError("An image must hold no keys. Give --host once it has booted.")
    if policy and not host:
        raise click.UsageError(
            "--policy goes with --host. For a running city, use `rotate --policy`."
        )
    folder = absolute(folder or systemd.usual_folder(install.ROLE, root))
    usual = install.usual_backups(root)
    chosen = install.Backups(absolute(backups or usual.folder), keep or usual.keep)
    texts, state = install.texts(folder, chosen, root), systemd.from_here(folder, root)
    if only_print:
        print_units(texts)
        return
    if units_only:
        systemd.write_units(texts, root)
        if config.holds_server(state):
            install.move_next_root(state)
        return
    install.prepare(folder, chosen, root)
    systemd.write_units(texts, root)
    if host and (root_key := install.init(folder, host, policy)):
        click.echo(f"Root fingerprint: {root_key.hex()}")
    is_set_up = config.holds_server(state)
    warnings = install.warnings(state) if is_set_up else []
    systemd.enable(root, install.SERVICE, install.TIMER)
    click.echo(f"Installed {install.SERVICE}. Its folder is {state}.")
    click.echo(f"The last {chosen.keep} daily backups are kept in {chosen.folder}.")
    if root and root != Path("/"):
        click.echo(f"It runs {this_program(root).python}, so the image must have pqcity there.")
    if is_set_up:
        click.echo("`sudo pqcity server invite NAME` prints a token for a node.")
    else:
        click.echo(
            "For a new server, run `sudo pqcity server install --host NAME`. For a backup, run "
            f"`sudo pqcity server restore FILE` and `sudo systemctl start {install.SERVICE}`."
        )
    for warning in warnings:
        click.echo(warning, err=True)


def start_command(folder: Path) -> str:
    from pqcity_core.systemd.install import installed_folder

    is_service = absolute(folder) == installed_folder("server")
    return "sudo systemctl restart pqcity-server" if is_service else "pqcity server run"


@click.command(hidden=True)
@server_folder
@click.option("--keep", type=click.IntRange(1), required=True)
@click.argument("backups", type=FOLDER)
def daily_backup(folder: Path, keep: int, backups: Path) -> None:
    """Write a backup into BACKUPS, and keep the last few. The installed timer calls this."""
    from pqcity_server.recovery import daily_backups

    file = daily_backups.take(folder, backups, keep)
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes).")


COMMANDS = [install, daily_backup]
