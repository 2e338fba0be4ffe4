"""`pqcity algorithms`: the catalogue, and which of it is installed."""

import json
from itertools import groupby

import click
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pqcity_crypto import ALGORITHMS, Algorithm
from pqcity_crypto.backends import BACKENDS

_FIELDS = (
    "name",
    "kind",
    "family",
    "level",
    "public_bytes",
    "secret_bytes",
    "output_bytes",
    "status",
    "reason",
    "backends",
    "available",
    "remedy",
)
_KINDS = {
    "kem": ("KEMs", "Ciphertext"),
    "signature": ("Signatures", "Signature"),
    "cipher": ("Ciphers", "Tag"),
}
_COLOURS = {"standard": "green", "candidate": "cyan", "broken": "red"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, for scripts.")
def algorithms(as_json: bool) -> None:
    """List the algorithms, their advisories and what is installed."""
    if as_json:
        click.echo(json.dumps([_as_json(row) for row in ALGORITHMS], indent=2))
        return
    console = Console(highlight=False, markup=False)
    for kind, of_kind in groupby(ALGORITHMS, lambda row: row.kind):
        title, output = _KINDS[kind]
        console.rule(f"{title} (sizes in bytes)", align="left")
        for _, alike in groupby(of_kind, lambda row: (row.family, row.reason)):
            _print_family(console, list(alike), output)
    for remedy, backends in _missing().items():
        console.print(f"To add {', '.join(backends)}: {remedy}.")


def _as_json(row: Algorithm) -> dict[str, object]:
    advisories = [{"id": a.id, "backend": a.backend, "summary": a.summary} for a in row.advisories]
    return {field: getattr(row, field) for field in _FIELDS} | {"advisories": advisories}


def _print_family(console: Console, rows: list[Algorithm], output: str) -> None:
    first = rows[0]
    status = (first.status, _COLOURS.get(first.status, "yellow"))
    console.print(Text.assemble((first.family, "bold"), ", ", status, f": {first.reason}"))
    for advisory in dict.fromkeys(advisory for row in rows for advisory in row.advisories):
        console.print(f"Advisory {advisory}", style="red")
    for remedy in dict.fromkeys(row.remedy for row in rows if row.remedy):
        console.print(f"Not installed: {remedy}.", style="yellow")
    table = Table(box=None, header_style="dim", padding=(0, 1, 0, 0))
    table.add_column("Name", width=max(len(row.name) for row in ALGORITHMS), no_wrap=True)
    for heading, width in ("Level", 5), ("Public", 9), ("Secret", 9), (output, 10):
        table.add_column(heading, justify="right", width=width)
    table.add_column("Back ends", overflow="fold")
    for row in rows:
        sizes = row.level, row.public_bytes, row.secret_bytes, row.output_bytes
        cells = (f"{size:,}" if size else "-" for size in sizes)
        table.add_row(row.name, *cells, ", ".join(row.available) or "-")
    console.print(Padding(table, (0, 0, 1, 2), expand=False))


def _missing() -> dict[str, list[str]]:
    """The back ends that are not installed, by the way to get them."""
    installed = {backend for row in ALGORITHMS for backend in row.available}
    missing: dict[str, list[str]] = {}
    for name, backend in BACKENDS.items():
        if name not in installed:
            missing.setdefault(backend.remedy, []).append(name)
    return missing
