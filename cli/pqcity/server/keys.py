"""`pqcity server`: rotate, and next-root."""

from pathlib import Path

import click

from .options import server_folder


@click.command()
@server_folder
@click.option("--root", is_flag=True, help="Also move to the next root key.")
@click.option(
    "--next-root",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="As --root, once that key has left this machine.",
)
@click.option("--erase-now", is_flag=True, help="Erase the old KEM secrets with no grace period.")
def rotate(folder: Path, root: bool, next_root: Path | None, erase_now: bool) -> None:
    """Retire the KEM keys. Nodes take up the new ones by themselves."""
    from pqcity_server.control import registry, roots
    from pqcity_server.control.authority import Authority
    from pqcity_server.control.next_root import file_name
    from pqcity_server.store import open_store

    root, authority = root or bool(next_root), Authority(folder)
    with open_store(folder) as db:
        retired = registry.rotate(
            authority, db, root=root, erase_now=erase_now, next_root=next_root
        )
    if root:
        click.echo(f"Root fingerprint: {authority.roots.fingerprints[-1].hex()}")
        click.echo("Take a new backup: earlier ones lack this root.")
        name = file_name(authority.roots.current.successor)
        click.echo(f"The next root is now {name}. Delete your copies of earlier ones.")
        if request := roots.next_root_request(folder):
            click.echo(request)
    click.echo(f"KEM keys retired: {retired}")


@click.command()
@server_folder
@click.argument("file", type=click.Path(path_type=Path))
def next_root(folder: Path, file: Path) -> None:
    """Move the next root key off this machine, to FILE.

    If FILE exists, it is checked instead. Only then is the machine's copy erased."""
    from pqcity_server.control import roots

    click.echo(
        f"{roots.hand_over_next(folder, file)} holds the next root. Keep it away from this machine "
        "and its backups: it takes the fleet back after a theft, and cannot be made again."
    )
    if request := roots.next_root_request(folder):
        click.echo(request, err=True)


COMMANDS = [rotate, next_root]
