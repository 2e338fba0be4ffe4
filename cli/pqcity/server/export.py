"""`pqcity server export`."""

from pathlib import Path
from typing import Any

import click

from ..options import folder_option


def _time(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    from pqcity_core.observation import parse_time

    time = None if text is None else parse_time(text.strip())[0]
    if text is not None and time is None:
        raise click.BadParameter(f"{text!r} is not a time like 2026-03-01 or 2026-03-01T08:00Z.")
    return time


@click.command()
@folder_option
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
@click.option("--since", metavar="TIME", callback=_time, help="From this time on; UTC by default.")
@click.option("--until", metavar="TIME", callback=_time, help="Before this time.")
def export(folder: Path, format: str | None, out: Path | None, **selection: Any) -> None:
    """Write out the readings, or each message's step times."""
    from pqcity_server import registry
    from pqcity_server.publish import export

    chosen = export.Selection(**selection)
    format = format or ("jsonl" if out and out.suffix.lower() == ".jsonl" else "csv")
    with registry.open_database(folder, read_only=True) as db:
        export.check(db, format, chosen)
        with click.open_file(out or "-", "w", encoding="utf-8") as file:
            export.write(db, file, format, chosen)


COMMANDS: list[click.Command] = [export]
