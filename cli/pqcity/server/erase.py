"""`pqcity server erase`."""

import glob
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pqcity_core.errors import PqcityError

from .options import selection_options, server_folder

if TYPE_CHECKING:
    from pqcity_server.config.selection import Selection
    from pqcity_server.query.series import Series
    from pqcity_server.store import Database
    from pqcity_server.store.marking import SeriesName
    from pqcity_server.store.scope import Scope

LISTED = 20


@click.command()
@server_folder
@selection_options
@click.option("--yes", is_flag=True, help="Do it. This cannot be undone.")
def erase(folder: Path, selection: "Selection", yes: bool) -> None:
    """Erase chosen readings for good.

    It needs --node. Without --yes, it only says which would be erased. The server may be
    running."""
    from pqcity_server.control import erasures
    from pqcity_server.control.authority import Authority
    from pqcity_server.query import window_lengths
    from pqcity_server.query.series import chosen_ids, load, with_derived
    from pqcity_server.store import open_store

    if not selection.node:
        raise click.UsageError("Say whose readings to erase, with --node.")
    authority, since, until = Authority(folder), selection.since, selection.until
    with open_store(folder, read_only=not yes) as db:
        # An erasure that was cut short may have taken the very series that it was asked for.
        strict = not erasures.unfinished(db, authority.ledger)
        ids = chosen_ids(db, selection, strict=strict, erased=erasures.series_of(authority.ledger))
        chosen = list(with_derived(db, load(db, ids)))
        # A window that began before `since` holds some of what is to go.
        starts = {} if since is None else window_lengths.starts(db, chosen, since)
        groups: dict[tuple[str, float | None], list[SeriesName]] = {}
        for each in chosen:
            group = groups.setdefault((each.node, starts.get(each.id)), [])
            group.append((each.source, each.series))
        orders = [(node, series, start, until) for (node, start), series in groups.items()]
        clock = authority.clock
        total, hours = _list(db, [erasures.scope_of(clock, db, *each) for each in orders])
        _name_the_earlier(folder, db, chosen, selection)
        if not yes:
            amount = _amount(total, hours)
            click.echo(f"Would erase {amount}. Add --yes to do it; it cannot be undone.")
            return
        for each_order in orders:
            erasures.order(authority, db, *each_order)
        erased, obstacle = erasures.carry_out(db, authority.ledger)
    amount = _amount(erased, hours)
    click.echo(f"Erased {amount}. Should a node send them again, they are not stored.")
    _name_the_copies(folder, until is None or until > clock.now())
    if obstacle:
        raise PqcityError(f"{obstacle} Run this again to finish.")


def _amount(readings: int, hours: int) -> str:
    means = f" and {_means(hours)} whose readings retention had removed" if hours else ""
    return f"{readings:,} readings{means}"


def _means(hours: int) -> str:
    from pqcity_server.query.words import count

    return f"the means of {count(hours, 'hour')}"


def _list(db: "Database", scopes: list["Scope"]) -> tuple[int, int]:
    """Returns how many readings go, and how many hours that have outlived theirs."""
    from pqcity_core.tabular import timestamp
    from pqcity_server.store import erasure
    from pqcity_server.store.readings import CURRENT

    total = all_hours = listed = 0
    for scope in scopes:
        for series in erasure.series_in(db, scope):
            current = [v.time for v in erasure.versions_in(db, scope, series) if v.state == CURRENT]
            if not ((hours := erasure.expired_hours(db, scope, series)) or current):
                continue
            total, all_hours, listed = total + len(current), all_hours + hours, listed + 1
            if listed <= LISTED:
                times = [time for time in current if time is not None]
                span = f", {timestamp(min(times))} to {timestamp(max(times))}" if times else ""
                name = f"{scope.node}, {series.source!r}, series {series.series!r}"
                means = f", and {_means(hours)}" if hours else ""
                click.echo(f"{name}: {len(current):,} readings{span}{means}")
    if listed > LISTED:
        click.echo(f"and {listed - LISTED:,} more series")
    return total, all_hours


def _name_the_earlier(
    folder: Path, db: "Database", chosen: list["Series"], selection: "Selection"
) -> None:
    from pqcity_core.tabular import timestamp
    from pqcity_server.config.selection import before_resets
    from pqcity_server.query import readings, series

    if not (earlier := readings.continued_with_any(db, chosen, selection)):
        return
    click.echo(
        "The chosen series continue earlier ones, whose readings in that range stay, and are "
        "shown under the later name. To erase those too:"
    )
    ends = {"--since": selection.since, "--until": selection.until}
    times = [word for flag, at in ends.items() if at is not None for word in (flag, timestamp(at))]
    reset = {(s.node, before_resets(s.source)[0]) for s in series.load(db) if "#" in s.source}
    for each in earlier:
        # A bare name would also choose the series that came after a reset.
        is_first = (each.node, each.source) in reset
        source = f"{each.source}#1" if is_first else glob.escape(each.source)
        terms = "--node", each.node, "--source", source, "--series", glob.escape(each.series)
        click.echo(f"  pqcity server erase {shlex.join([*terms, *times, '--dir', str(folder)])}")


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
