"""`pqcity server erase`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pqcity_core.errors import PqcityError

from .options import parse_time, server_folder

if TYPE_CHECKING:
    from pqcity_server.store import Database
    from pqcity_server.store.erasure import Scope

LISTED = 20


@click.command()
@server_folder
@click.option("--node", required=True)
@click.option("--source", help="Only this source.")
@click.option("--series", help="Only the series with this id at its source.")
@click.option("--since", metavar="TIME", callback=parse_time, help="Readings from this time on.")
@click.option("--until", metavar="TIME", callback=parse_time, help="Readings before this time.")
@click.option("--yes", is_flag=True, help="Do it. This cannot be undone.")
def erase(
    folder: Path,
    node: str,
    source: str | None,
    series: str | None,
    since: float | None,
    until: float | None,
    yes: bool,
) -> None:
    """Erase chosen readings for good.

    Without --yes, it only says which would be erased. The server may be running."""
    from pqcity_server.control import erasures
    from pqcity_server.control.authority import Authority
    from pqcity_server.store import erasure, open_store

    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since must be earlier than --until.")
    authority = Authority(folder)
    with open_store(folder, read_only=not yes) as db:
        scope = erasures.scope_of(authority, db, node, source, series, since, until)
        if not (erasure.series_in(db, scope) or erasures.unfinished(db, authority.ledger)):
            raise PqcityError(f"{node!r} has no such series. See `pqcity server series`.")
        total = _list(db, scope)
        if not yes:
            click.echo(f"Would erase {total:,} readings. Add --yes to do it; it cannot be undone.")
            return
        erasures.order(authority, scope)
        erased, obstacle = erasures.carry_out(db, authority.ledger)
    click.echo(f"Erased {erased:,} readings. Should a node send them again, they are not stored.")
    _name_the_copies(folder, until is None)
    if obstacle:
        raise PqcityError(f"{obstacle} Run this again to finish.")


def _list(db: "Database", scope: "Scope") -> int:
    from pqcity_core.tabular import timestamp
    from pqcity_server.store import erasure

    total = listed = 0
    for series in erasure.series_in(db, scope):
        current = [row[2] for row in erasure.versions_in(db, scope, series) if row[3] == 1]
        total, listed = total + len(current), listed + bool(current)
        if current and listed <= LISTED:
            times = [time for time in current if time is not None]
            span = f", {timestamp(min(times))} to {timestamp(max(times))}" if times else ""
            click.echo(
                f"{series.source!r}, series {series.series!r}: {len(current):,} readings{span}"
            )
    if listed > LISTED:
        click.echo(f"and {listed - LISTED:,} more series")
    return total


def _name_the_copies(folder: Path, open_ended: bool) -> None:
    from pqcity_server.recovery.folder import ASIDE

    click.echo("This cannot reach:")
    for copy in (
        "backups made before now: take a new one and delete those, since a restore with neither "
        "this folder nor its database would bring the readings back",
        *(f"the earlier database in {aside}" for aside in sorted(folder.glob(f"data/{ASIDE}*"))),
        "exports, proofs, notices and what was forwarded",
        "the node's outbox, and the source itself",
        "snapshots of the disk, blocks that it has freed, and PostgreSQL's log and replicas",
    ):
        click.echo(f"  - {copy}")
    if open_ended:
        click.echo("New readings still come until you stop their source.")


COMMANDS: list[click.Command] = [erase]
