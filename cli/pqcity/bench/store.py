"""`pqcity bench store`."""

from pathlib import Path

import click


@click.command()
@click.option(
    "--readings",
    type=click.IntRange(10_000, 1_000_000_000),
    default=10_000_000,
    show_default=True,
    help="Over 30 days, ten to a frame. Each takes about 170 bytes of disk.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, show_default=True)
@click.option(
    "--within",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="A folder on the disk to measure.  [default: this one]",
)
def store(readings: int, rounds: int, within: Path) -> None:
    """Time every Grafana query on a large store, while ingest runs."""
    from pqcity_bench.store.run import measure

    click.echo(measure(readings, rounds, within, lambda line: click.echo(line, err=True)))
