"""`pqcity server export`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from .options import FILE, selection_options, server_folder

if TYPE_CHECKING:
    from pqcity_server.config.selection import Selection

_LOGS = ("client-log", "server-log")
_FOR_PEOPLE = ("xlsx", "excel-csv")
_BY_SUFFIX = {".jsonl": "jsonl", ".xlsx": "xlsx"}


@click.command()
@server_folder
@click.option("--out", type=FILE, help="A file, instead of stdout. Name it .xlsx for a workbook.")
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", *_FOR_PEOPLE, *_LOGS], case_sensitive=False),
    help="xlsx and excel-csv are for people, with times in the city's zone. The two logs hold step"
    " times.  [default: xlsx or jsonl for such a file, else csv]",
)
@selection_options
@click.option("--wide", is_flag=True, help="A column for each series.")
@click.option("--hourly", is_flag=True, help="Hourly means, instead of the readings.")
@click.option("--daily", is_flag=True, help="Daily means, by the city's days.")
@click.option("--decimal-comma", is_flag=True, help="A CSV with 12,5 and semicolons.")
def export(
    folder: Path,
    out: Path | None,
    format: str | None,
    selection: "Selection",
    wide: bool,
    hourly: bool,
    daily: bool,
    decimal_comma: bool,
) -> None:
    """Write out readings, their means, or messages' step times.

    With --wide, --hourly, --daily or --decimal-comma, a CSV is in the format excel-csv.
    """
    from pqcity_core.zones import zone_named
    from pqcity_server import config
    from pqcity_server.publish import export
    from pqcity_server.publish.export import spreadsheets, tables
    from pqcity_server.store import open_store

    out = None if str(out) == "-" else out
    format = _format(format, out, wide or hourly or daily or decimal_comma)
    if hourly and daily:
        raise click.UsageError("Give --hourly or --daily, not both.")
    if format in _LOGS and selection.terms().keys() - {"node"}:
        raise click.UsageError("A timing log has a row for each message. Choose by --node alone.")
    zone = zone_named(config.load(folder).zone)
    layout = tables.Layout(zone, wide, "hour" if hourly else "day" if daily else None)
    with open_store(folder, read_only=True) as db, draft(out) as (path, scratch):
        if format == "xlsx":
            spreadsheets.write_workbook(path, tables.table(db, selection, layout), scratch)
            return
        with click.open_file(path, "w", encoding="utf-8") as file:
            if format == "excel-csv":
                spreadsheets.write_csv(file, tables.table(db, selection, layout), decimal_comma)
            else:
                export.write(db, file, format, selection)


def _format(given: str | None, out: Path | None, for_people: bool) -> str:
    format = given or _BY_SUFFIX.get(out.suffix.lower() if out else "", "csv")
    if for_people and format not in ("csv", *_FOR_PEOPLE):
        raise click.UsageError(
            f"The format {format} has fixed columns. --wide, --hourly, --daily and --decimal-comma"
            " are for a workbook or a CSV."
        )
    if format == "xlsx" and not out:
        raise click.UsageError("A workbook needs a file. Add --out NAME.xlsx.")
    return "excel-csv" if for_people and format == "csv" else format


@contextmanager
def draft(out: Path | None) -> Iterator[tuple[Path, Path | None]]:
    """Gives where to write, and a folder for scratch files. A file takes the place of `out` only
    once it is whole. Standard output, a pipe or a device is written as it is."""
    from pqcity_core.disk import files

    if out:
        files.check_replaceable(out)
    if not out or out.parent in map(Path, ("/dev", "/dev/fd")) or out.is_fifo():
        yield out or Path("-"), None
        return
    real = out.resolve()
    if real.exists():
        real.open("ab").close()  # fails now if it is write-protected
    beside = os.access(real.parent, os.W_OK) and not os.path.ismount(real)
    with TemporaryDirectory(dir=real.parent if beside else None, prefix=".export-") as scratch:
        whole = Path(scratch, "draft")
        yield whole, Path(scratch)
        if not beside:
            shutil.copyfile(whole, real)
            return
        if real.exists():
            shutil.copymode(real, whole)
            with suppress(PermissionError):
                os.chown(whole, real.stat().st_uid, real.stat().st_gid)
        files.sync(whole)
        whole.replace(real)


COMMANDS: list[click.Command] = [export]
