"""`pqcity server export`."""

from pathlib import Path
from typing import Any

import click

from .options import parse_time, server_folder


@click.command()
@server_folder
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "client-log", "server-log"], case_sensitive=False),
    help="The two logs hold step times.  [default: jsonl for a .jsonl file, else csv]",
)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="A file, instead of stdout."
)
@click.option("--node", help="Only this node.")
@click.option("--series", help="Only the series with this id at its source.")
@click.option(
    "--since", metavar="TIME", callback=parse_time, help="From this time on; UTC by default."
)
@click.option("--until", metavar="TIME", callback=parse_time, help="Before this time.")
def export(folder: Path, format: str | None, out: Path | None, **selection: Any) -> None:
    """Write out the readings, or each message's step times."""
    from pqcity_core.disk import files
    from pqcity_server.publish import export
    from pqcity_server.store import open_store

    chosen = export.Selection(**selection)
    format = format or ("jsonl" if out and out.suffix.lower() == ".jsonl" else "csv")
    if out and str(out) != "-":
        files.check_replaceable(out)
    with open_store(folder, read_only=True) as db:
        export.check(db, format, chosen)
        with click.open_file(out or "-", "w", encoding="utf-8") as file:
            export.write(db, file, format, chosen)


COMMANDS: list[click.Command] = [export]
