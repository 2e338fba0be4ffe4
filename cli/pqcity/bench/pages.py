"""`pqcity bench pages` and `month`."""

from pathlib import Path

import click

within_option = click.option(
    "--within",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="A folder on the disk to measure.",
)


@click.command()
@click.option("--nodes", type=click.IntRange(3, 99_999), default=10_000)
@click.option(
    "--readings",
    type=click.IntRange(10_000, 1_000_000_000),
    default=10_000_000,
    help="Each takes about 210 bytes of disk.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=20)
@within_option
def pages(nodes: int, readings: int, rounds: int, within: Path) -> None:
    """Time the pages, the API and exports on a large city."""
    from pqcity_bench.pages.run import measure

    click.echo(measure(nodes, readings, rounds, within, lambda line: click.echo(line, err=True)))


@click.command()
@click.option(
    "--series", type=click.IntRange(6, 3000), default=200, help="Each takes 9 MB of disk."
)
@within_option
def month(series: int, within: Path) -> None:
    """Time the report of a month, at a reading a minute."""
    from pqcity_bench.pages.month import measure

    click.echo(measure(series, within))
