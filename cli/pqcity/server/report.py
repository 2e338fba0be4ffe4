"""`pqcity server report`."""

import gc
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .export import draft
from .options import FILE, selection_options, server_folder

if TYPE_CHECKING:
    from pqcity_server.config.selection import Selection

GC_THRESHOLD = 100_000  # a report makes millions of small objects, and no cycles


@click.command()
@server_folder
@click.option("--out", type=FILE, required=True, help="NAME.xlsx for a workbook, or NAME.html.")
@click.option("--month", metavar="YYYY-MM", help="Instead of --since.  [default: the last one]")
@selection_options
def report(folder: Path, out: Path, month: str | None, selection: "Selection") -> None:
    """Write a month's figures, exceedances and charts."""
    from msgspec import structs

    from pqcity_core.zones import zone_named
    from pqcity_server import config
    from pqcity_server.publish.export.report import write_workbook
    from pqcity_server.publish.web.pages.report import page
    from pqcity_server.query.report import make
    from pqcity_server.query.times import read_month
    from pqcity_server.store import open_store

    if (suffix := out.suffix.lower()) not in (".xlsx", ".html", ".htm"):
        raise click.UsageError("Name the file NAME.xlsx for a workbook, or NAME.html for a page.")
    if selection.limits_time() and (month is not None or selection.since is None):
        raise click.UsageError("Give either --month, or --since with or without --until.")
    settings, now = config.load(folder), time.time()
    if not selection.limits_time():
        since, until = read_month(month, zone_named(settings.zone), now)
        selection = structs.replace(selection, since=since, until=until)
    with open_store(folder, read_only=True) as db, draft(out) as (path, scratch):
        db.cache_more()  # each series' hours lie on the same pages as its neighbours'
        gc.set_threshold(GC_THRESHOLD)
        made = make(db, settings, selection, now)
        if suffix == ".xlsx":
            write_workbook(path, made, scratch)
        else:
            with path.open("w", encoding="utf-8") as file:
                file.writelines(page(db, made))
    click.echo(f"Wrote {out}: {len(made.summaries):,} series, {made.title}.", err=True)


COMMANDS = [report]
