"""`pqcity server mute`."""

from pathlib import Path

import click

from pqcity_core.errors import PqcityError

from .options import server_folder, term_options
from .output import Times, json_option, print_json, print_table

LONGEST_DAYS, REASON_LENGTH = 366, 1000


@click.command()
@server_folder
@term_options("node", "source", "series", "district")
@click.option("--for", "length", metavar="LENGTH", help="Such as 90min, 4h or 2d.")
@click.option("--reason", help="Shown wherever the mute is.")
@click.option("--undo", is_flag=True, help="Lift each mute that covers any of the chosen.")
@click.option("--id", "ids", type=int, multiple=True, help="With --undo: the mute with this id.")
@json_option
def mute(
    folder: Path,
    length: str | None,
    reason: str | None,
    undo: bool,
    ids: tuple[int, ...],
    as_json: bool,
    **terms: tuple[str, ...],
) -> None:
    """Silence alarms for a while, or list the mutes.

    Troubles are still found and shown. Those that hold when the mute ends are told then."""
    from pqcity_server.config.selection import Selection
    from pqcity_server.query import mutes
    from pqcity_server.query.words import one_line
    from pqcity_server.store import mutes as table
    from pqcity_server.store import open_store

    selection, times = Selection(**terms), Times(folder)  # type: ignore[arg-type]
    chooses, adds = selection.limits_series(), length is not None or reason is not None
    if (undo and (adds or chooses == bool(ids))) or (ids and not undo):
        raise click.UsageError("To lift a mute, give --undo with either --id or what is muted.")
    if not undo and (chooses or adds) and not (chooses and length and reason and reason.strip()):
        raise click.UsageError(
            "A mute needs --for, --reason, and --node, --source, --series or --district. "
            "--node '*' is the whole fleet."
        )
    with open_store(folder) as db:
        if chooses and not (targets := mutes.targets(db, selection)):
            raise PqcityError("No series matches. `pqcity server series` lists them.")
        found = mutes.current(db, times.now)
        if undo:
            found = mutes.touching(db, targets, times.now) if chooses else found
            if not (found := [each for each in found if chooses or each.id in ids]):
                raise PqcityError("There is no such mute. `pqcity server mute` lists them.")
            with db.transaction():
                table.remove(db, [each.id for each in found])
        elif length and reason:
            if len(reason) > REASON_LENGTH:
                raise click.UsageError(f"--reason takes up to {REASON_LENGTH:,} characters.")
            said = one_line(selection.words()), one_line(reason)
            id = table.add(db, *said, targets, _seconds(length), times.now)
            found = [each for each in mutes.current(db, times.now) if each.id == id]
    if as_json:
        return print_json([each._asdict() for each in found])
    if undo:
        return click.echo("\n".join(f"Lifted mute {each.id}: {each.what}." for each in found))
    rows = [(m.id, m.what, times.date_and_age(m.until), m.reason) for m in found]
    return print_table(rows, ("id", "muted", "until", "reason")) if rows else click.echo("None.")


def _seconds(length: str) -> float:
    from pqcity_server.query.times import read_duration

    if not 1 <= (seconds := read_duration(length.strip()) or 0) <= LONGEST_DAYS * 86400:
        raise click.UsageError(
            f"--for takes a length like 90min, 4h or 2d, of up to {LONGEST_DAYS} days. "
            "`pqcity server retire` silences for good."
        )
    return seconds


COMMANDS = [mute]
