"""`pqcity bench pages`."""

from pathlib import Path

import click


@click.command()
@click.option("--nodes", type=click.IntRange(3, 99_999), default=10_000)
@click.option(
    "--readings",
    type=click.IntRange(10_000, 1_000_000_000),
    default=10_000_000,
    help="Each takes about 210 bytes of disk.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=20)
@click.option(
    "--within",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="A folder on the disk to measure.",
)
def pages(nodes: int, readings: int, rounds: int, within: Path) -> None:
    """Time each of the operator's pages on a large city."""
    from pqcity_bench.pages.run import measure

    click.echo(measure(nodes, readings, rounds, within, lambda line: click.echo(line, err=True)))
