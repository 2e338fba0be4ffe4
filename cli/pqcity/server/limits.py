"""`pqcity server limits`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import server_folder, term_options
from .output import Times, json_option, print_json, print_table

if TYPE_CHECKING:
    from pqcity_server.query.exceedances import Standing
    from pqcity_server.query.series import Series


@click.command()
@server_folder
@term_options("node", "source", "series", "district")
@click.option("--year", type=click.IntRange(1900, 9000), help="[default: this one]")
@json_option
def limits(folder: Path, year: int | None, as_json: bool, **terms: tuple[str, ...]) -> None:
    """Count each series' exceedances of its limits in a year."""
    from pqcity_core.zones import zone_named
    from pqcity_server import config
    from pqcity_server.config.selection import Selection
    from pqcity_server.query import exceedances, series
    from pqcity_server.query.limits import of_lines
    from pqcity_server.query.times import local_time
    from pqcity_server.store import open_store

    settings, now = config.load(folder), Times(folder).now
    zone = zone_named(settings.zone)
    year = year or local_time(now, zone).year
    with open_store(folder, read_only=True) as db:
        by_line = of_lines(db, settings.limit)
        lines = series.lines(db, series.chosen_ids(db, Selection(**terms)))  # type: ignore[arg-type]
        series.fill_first_hours(db, lines)
        found = [
            (line, standing)
            for line in lines
            if line.id in by_line
            for standing in exceedances.of_year(db, line, by_line[line.id], year, zone, now)
        ]
    if as_json:
        return print_json([_as_json(*each) for each in found])
    rows = [
        (*line.origin().values(), line.name, s.limit.title, s.words, "BREACHED" * s.is_breached)
        for line, s in found
    ]
    if not rows:
        return click.echo("None. A [[limit]] in server.toml sets one.")
    return print_table(rows, ("node", "source", "series", "name", "limit", "count", "verdict"))


def _as_json(line: "Series", standing: "Standing") -> dict[str, Any]:
    limit = standing.limit._asdict()
    del limit["notify"]  # it may hold passwords
    return {
        **line.origin(),
        "name": line.name,
        "limit": limit,
        "year": standing.year,
        "counted_from": standing.counted_from and standing.counted_from.isoformat(),
        "exceedances": [each._asdict() for each in standing.exceedances],
        "annual": standing.annual and standing.annual._asdict(),
        "breached": standing.is_breached,
    }


COMMANDS = [limits]
