"""`pqcity bench store`."""

from pathlib import Path

import click

from .pages import within_option


@click.command()
@click.option(
    "--readings",
    type=click.IntRange(10_000, 1_000_000_000),
    default=10_000_000,
    help="Over 30 days, ten to a frame. Each takes about 170 bytes of disk.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=5)
@within_option
def store(readings: int, rounds: int, within: Path) -> None:
    """Time every Grafana query on a large store, while ingest runs."""
    from pqcity_bench.store.run import measure

    click.echo(measure(readings, rounds, within, lambda line: click.echo(line, err=True)))
