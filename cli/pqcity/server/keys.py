"""`pqcity server`: rotate, policy and next-root."""

from pathlib import Path

import click

from .options import policy_option, server_folder
from .output import json_option, print_json, print_table


@click.command()
@server_folder
@click.option(
    "--root", is_flag=True, help="Also take the next root, of the algorithm in server.toml."
)
@click.option(
    "--next-root",
    type=click.Path(exists=True, path_type=Path),
    help="As --root, once that key has left this machine: its file, or a folder that has it.",
)
@click.option("--erase-now", is_flag=True, help="Erase the old KEM secrets with no grace period.")
@policy_option
def rotate(
    folder: Path, root: bool, next_root: Path | None, erase_now: bool, policy: str | None
) -> None:
    """Retire the KEM keys. Nodes take up the new ones by themselves.

    --policy implies --root."""
    from pqcity_server.control import registry, roots
    from pqcity_server.control.authority import Authority
    from pqcity_server.control.next_root import file_name
    from pqcity_server.store import open_store

    root, authority = root or bool(next_root or policy), Authority(folder)
    if root and authority.config_error:
        click.echo(authority.config_error, err=True)
    before = authority.roots.current.key.algorithm
    with open_store(folder) as db:
        retired = registry.rotate(
            authority, db, root=root, erase_now=erase_now, next_root=next_root, policy=policy
        )
    if root:
        click.echo(f"Root fingerprint: {authority.roots.fingerprints[-1].hex()}")
        if (after := authority.roots.current.key.algorithm) != before:
            click.echo(f"The root is now {after}.")
        if waiting := sum(map(authority.is_moving, authority.ledger.active)):
            click.echo(
                f"Nodes yet to follow: {waiting:,}. An old root serves them until they do; see "
                "`pqcity server policy`."
            )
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


@click.command()
@server_folder
@json_option
def policy(folder: Path, as_json: bool) -> None:
    """Show the algorithms, and how far each node has followed."""
    from pqcity_server.config.policies import POLICIES
    from pqcity_server.control import moves
    from pqcity_server.control.authority import Authority
    from pqcity_server.query.policy import Progress
    from pqcity_server.store import open_store

    authority = Authority(folder)
    with open_store(folder, read_only=True) as db:
        nodes = moves.progress(authority, db)
    settings = {key: getattr(authority.config, key) for key in POLICIES["default"]}
    roots = [
        key.public.algorithm for key in (authority.roots.key, *authority.roots.branch_keys.values())
    ]
    shortfalls = list(moves.shortfalls(authority))
    if as_json:
        listed = [each._asdict() for each in nodes]
        return print_json(
            {"settings": settings, "roots": roots, "shortfalls": shortfalls, "nodes": listed}
        )
    rows = settings | {"allow": ", ".join(settings["allow"]), "roots in use": ", ".join(roots)}
    print_table(rows.items())
    click.echo(
        f"\n{sum(not each.waiting for each in nodes):,} of {len(nodes):,} nodes have followed."
    )
    print_table(nodes, Progress._fields)
    for text in shortfalls:
        if text != moves.NODES_LAG:
            click.echo(text, err=True)
    return None


COMMANDS = [rotate, policy, next_root]
