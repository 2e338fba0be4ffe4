"""`pqcity server update`: the releases that the server holds, and their roll-outs."""

from collections import Counter
from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from .options import server_folder, term_options
from .output import json_option, print_json, print_table

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def update() -> None:
    """Add signed releases, and follow their roll-out.

    `version` in a [[node]] section of server.toml rolls one out."""


@update.command()
@server_folder
@click.argument("paths", metavar="FILE...", type=_EXISTING_FILE, nargs=-1, required=True)
def add(folder: Path, paths: tuple[Path, ...]) -> None:
    """Take releases that `pqcity release sign` made, one for each architecture."""
    from pqcity_server import config
    from pqcity_server.control.updates import orders

    wanted, versions = {section.version for section in config.load(folder).node}, set()
    for path in paths:
        (release, keys), is_new = orders.add(folder, path)
        what = f"{release.version} for {release.architecture}, signed by {keys[-1].hex()[:16]}"
        click.echo(f"Added {what}." if is_new else f"The server already has {what}.")
        versions.add(release.version)
    for version in sorted(versions - wanted):
        click.echo('To roll it out, put this in server.toml:\n\n[[node]]\nmatch = "*"')
        click.echo(f'version = "{version}"')


@update.command("list")
@server_folder
@json_option
def list_releases(folder: Path, as_json: bool) -> None:
    """List the releases, and how far each has come."""
    from pqcity_server.control.updates.shelf import read_shelf
    from pqcity_server.query import nodes
    from pqcity_server.query.words import size
    from pqcity_server.store import open_store, updates

    shelf = read_shelf(folder)
    with open_store(folder, read_only=True) as db:
        states = Counter((each.update_version, each.update_state) for each in nodes.load(db))
        stops = updates.stops(db)
    found = []
    for version in sorted({*shelf, *(version for version, _ in states if version)}):
        sizes = {name: release.size for name, release in shelf.get(version, {}).items()}
        counts = {state.value: n for state in updates.State if (n := states[version, state])}
        stopped_by = stops[version].node if version in stops else None
        found.append((version, sizes, counts, stopped_by))
    if as_json:
        keys = "version", "bytes", "nodes", "stopped_by"
        return print_json([dict(zip(keys, each, strict=True)) for each in found])
    rows = [
        (
            version,
            ", ".join(f"{name} ({size(held)})" for name, held in sizes.items()) or "not added",
            ", ".join(f"{n:,} {state}" for state, n in counts.items()) or "none is to run it",
            stopped_by,
        )
        for version, sizes, counts, stopped_by in found
    ]
    head = "version", "architectures", "nodes", "stopped by"
    return print_table(rows, head) if rows else click.echo("None.")


@update.command()
@server_folder
@click.argument("version")
def remove(folder: Path, version: str) -> None:
    """Delete a version's releases from the server. Nodes that run it keep it."""
    from pqcity_server.control.updates import orders
    from pqcity_server.store import open_store

    with open_store(folder) as db:
        orders.remove(folder, db, version)
    click.echo(f"Removed {version}.")


@update.command()
@server_folder
@click.argument("version")
@click.option("--retry", is_flag=True, help="Offer it again to nodes that returned or refused.")
@term_options("node")
def resume(folder: Path, version: str, retry: bool, node: tuple[str, ...]) -> None:
    """Go on with a roll-out that has stopped, or that waits for unwell nodes."""
    from pqcity_server.config.selection import Selection
    from pqcity_server.control.updates import orders
    from pqcity_server.query.series import chosen_nodes
    from pqcity_server.query.words import count
    from pqcity_server.store import open_store

    if node and not retry:
        raise click.UsageError("--node chooses the nodes for --retry.")
    orders.require_version(folder, version)
    with open_store(folder) as db:
        chosen = (
            chosen_nodes(db, Selection(node=node or ("*",)), strict=bool(node)) if retry else ()
        )
        done = orders.resume(db, version, chosen or ())
    if not any(done):
        what = "No such node has failed" if retry else "No node holds it up"
        raise PqcityError(f"The roll-out of {version} has not stopped. {what}.")
    click.echo(f"The roll-out of {version} goes on.")
    if done.passed_over:
        click.echo(f"It passes over {count(len(done.passed_over), 'unwell node')}.")
    if done.retried:
        click.echo(f"It tries {count(len(done.retried), 'node')} again.")


COMMANDS = [update]
