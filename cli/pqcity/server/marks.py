"""`pqcity server mark` and `marks`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .options import selection_options, server_folder
from .output import Times, json_option, print_json, print_table

if TYPE_CHECKING:
    from pqcity_server.config.selection import Selection
    from pqcity_server.query.overlays import Marked

log = logging.getLogger(__name__)
NAMED = 3  # series in one row


@click.command()
@server_folder
@selection_options
@click.option("--invalid", is_flag=True, help="The readings have no value, and count in no mean.")
@click.option("--reason", metavar="TEXT", help="Why. Whoever sees the readings sees it too.")
@click.option("--undo", is_flag=True, help="Take all marks off the chosen series and range.")
def mark(
    folder: Path, selection: "Selection", invalid: bool, reason: str | None, undo: bool
) -> None:
    """Mark a stretch of readings as invalid.

    The readings stay as they are. Without --until, the mark also covers all that are to come.
    It covers the earlier series that are shown under a chosen one's name too."""
    from pqcity_server.control import marks
    from pqcity_server.control.authority import Authority
    from pqcity_server.query import overlays
    from pqcity_server.store import open_store

    if not selection.limits_series():
        raise click.UsageError("Say whose readings, with --node, --series or --district.")
    if not (undo or (invalid and reason and selection.limits_time())):
        raise click.UsageError("Give --invalid, --reason and --since or --until; or give --undo.")
    with open_store(folder) as db:
        if undo:
            marks.take_off(Authority(folder), db, selection)
        else:
            marks.put_on(Authority(folder), db, selection, reason or "")
        found, cut = overlays.chosen_marks(db, selection), overlays.cuts_expired(db, selection)
    click.echo("Taken off." if undo else "Marked. In that range, these marks hold:")
    _print(folder, found)
    if cut:
        log.warning(
            "The range ends within an hour whose readings retention has removed. The mean of that "
            "hour leaves out all that may be marked."
        )


@click.command()
@server_folder
@selection_options
@json_option
def marks(folder: Path, selection: "Selection", as_json: bool) -> None:
    """List the marks that hold."""
    from pqcity_server.query import overlays
    from pqcity_server.store import open_store

    with open_store(folder, read_only=True) as db:
        found = overlays.chosen_marks(db, selection)
    if as_json:
        return print_json([m._asdict() | {"series": [s.origin() for s in m.series]} for m in found])
    return _print(folder, found) if found else click.echo("None.")


def _print(folder: Path, found: list["Marked"]) -> None:
    times, rows = Times(folder), []
    for each in found:
        names = ", ".join(series.title() for series in each.series[:NAMED])
        more = f" and {len(each.series) - NAMED:,} more" * (len(each.series) > NAMED)
        ends = times.date(each.since) or "the start", times.date(each.until) or "further notice"
        reason = each.reason or "(erased or lost)"
        rows.append((each.series[0].node, names + more, *ends, times.date(each.made), reason))
    print_table(rows, ("node", "series", "since", "until", "marked", "reason"))


COMMANDS = [mark, marks]
