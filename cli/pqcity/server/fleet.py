"""`pqcity server`: the commands that change the fleet, and its open invites."""

from pathlib import Path
from typing import Any

import click

from .options import server_folder, term_options
from .output import Times, json_option, print_json, print_table


@click.command()
@server_folder
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--count", type=click.IntRange(1, 100_000), help="Invite NAME-01, NAME-02 and so on.")
@click.option(
    "--hours",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=168,
    show_default=True,
    help="For how long the token is good.",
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


@click.command()
@server_folder
@json_option
def invites(folder: Path, as_json: bool) -> None:
    """List the invites that have not been used. `revoke` voids one."""
    from pqcity_server import config
    from pqcity_server.control.ledger import Ledger

    config.require_server(folder)
    times, unused = Times(folder), sorted(Ledger(folder).open_invites.items())
    rows = [
        (name, "open" if each.expires > times.now else "expired", each.time, each.expires)
        for name, each in unused
    ]
    head = ("node", "state", "invited", "expires")
    if as_json:
        print_json([dict(zip(head, row, strict=True)) for row in rows])
    elif rows:
        print_table(
            ((*row[:2], times.date(row[2]), times.date_and_age(row[3])) for row in rows), head
        )
    else:
        click.echo("No invite is open.")


@click.command()
@server_folder
@click.argument("name")
def revoke(folder: Path, name: str) -> None:
    """Refuse a node from now on, and close its broker account."""
    from pqcity_server.control import registry

    registry.revoke(folder, name)
    click.echo(f"Revoked {name}. Its stored readings stay.")


@click.command()
@server_folder
@click.argument("name")
@click.argument("text")
def label(folder: Path, name: str, text: str) -> None:
    """Give a node a label, in server.toml. An empty TEXT takes it away."""
    from pqcity_server.config.selection import Selection
    from pqcity_server.control import labelling

    labelling.set_key(folder, Selection(node=(name,)), "label", text or None)
    click.echo(f"Wrote the label of {name} to server.toml.")


@click.command()
@server_folder
@click.argument("name")
@term_options("source", "series", "district")
@click.option("--undo", is_flag=True, help="Put it back in service.")
def retire(folder: Path, name: str, undo: bool, **terms: Any) -> None:
    """Mark a node or a series as out of service, in server.toml.

    It keeps its readings and raises no alarm. It may still send; `revoke` stops that."""
    from pqcity_server.config.selection import Selection
    from pqcity_server.control import labelling

    labelling.set_key(folder, Selection(node=(name,), **terms), "retired", not undo)
    name = f"The chosen series of {name}" if any(terms.values()) else name
    click.echo(f"{name}: {'back in service' if undo else 'retired'}, as server.toml says.")


COMMANDS = [invite, invites, revoke, label, retire]
