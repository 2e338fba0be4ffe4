"""How the server's listings are printed."""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path

import click

from pqcity_core.errors import PqcityError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(rows: Iterable[Sequence[object]], head: Sequence[str] = ()) -> None:
    """Nothing is cut off. A column that is empty in every row is left out."""
    from pqcity_server.query.words import one_line

    cells = [["" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    columns = [at for at, column in enumerate(zip(*cells, strict=True)) if any(column)]
    cells = [list(head), *cells] if head and cells else cells
    widths = {at: max(len(row[at]) for row in cells) for at in columns}
    lines = ("  ".join(row[at].ljust(widths[at]) for at in columns).rstrip() for row in cells)
    click.echo("".join(f"{line}\n" for line in lines), nl=False)


class Times:
    """Writes times in the city's zone."""

    def __init__(self, folder: Path) -> None:
        from pqcity_core.zones import zone_named
        from pqcity_server import config

        self.now = time.time()
        self._zone: tzinfo = UTC
        with suppress(PqcityError):
            self._zone = zone_named(config.load(folder).zone)

    def date(self, when: float | None) -> str | None:
        if when is None:
            return None
        try:
            text = datetime.fromtimestamp(when, self._zone).isoformat(" ", "seconds")
        except (OverflowError, ValueError):  # a sensor can claim the year 1
            return f"{when:.0f}"
        return text.replace("+00:00", "Z")

    def date_and_age(self, when: float | None) -> str | None:
        from pqcity_server.query.words import span

        way = "ago" if (when or 0) <= self.now + 1 else "from now"
        return None if when is None else f"{self.date(when)}, {span(self.now - when)} {way}"
