"""`pqcity server troubles`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import server_folder
from .output import Times, json_option, print_json, print_table

if TYPE_CHECKING:
    from pqcity_server.query.troubles import Trouble


@click.command()
@server_folder
@click.option("--past", type=click.IntRange(1, 10**9), metavar="N", help="The last N that ended.")
@json_option
def troubles(folder: Path, past: int | None, as_json: bool) -> None:
    """List all that is wrong, the gravest first."""
    from pqcity_server.query import troubles as stored
    from pqcity_server.query import watch
    from pqcity_server.store import open_store

    times = Times(folder)
    with open_store(folder, read_only=True) as db:
        found = stored.past(db, past) if past else watch.current(db, folder, times.now)
    if as_json:
        return print_json([trouble_as_json(each) for each in found])
    rows = [
        (t.kind, t.whose, times.date(t.since), times.date(t.ended), _alarm(t), t.cause)
        for t in found
    ]
    head = "kind", "of", "since", "until", "alarm", "cause"
    return print_table(rows, head) if rows else click.echo("None.")


def _alarm(trouble: "Trouble") -> str:
    return "muted" if trouble.muted and not trouble.ended else ""


def trouble_as_json(trouble: "Trouble") -> dict[str, Any]:
    from msgspec.structs import asdict

    flags = {"alarm": bool(trouble.alarm), "muted": bool(trouble.muted)}
    return asdict(trouble) | {"about": trouble.about} | flags


COMMANDS = [troubles]
