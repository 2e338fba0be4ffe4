"""`pqcity bench pipeline`."""

import logging
from pathlib import Path

import click


@click.command()
@click.option("--scale", type=click.FloatRange(0.001, 1), default=1.0, help="Of every count.")
@click.option("--runs", type=click.IntRange(1, 99), default=3, show_default=True)
@click.option(
    "--against",
    metavar="PYTHON",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python with the first release installed, as one more baseline.",
)
def pipeline(scale: float, runs: int, against: Path | None) -> None:
    """Measure speed and bytes beside the prototype and plaintext."""
    from pqcity_bench import machine
    from pqcity_bench.pipeline import targets

    logging.disable(logging.INFO)
    here = machine.describe()
    for line in (targets.HEADING, ["---"] * len(targets.HEADING)):
        click.echo(f"| {' | '.join(line)} |")
    for line in targets.measure(scale, runs, against):
        click.echo(f"| {' | '.join(line)} |")
    click.echo(f"\n{here.device}, {here.cores} cores, load {here.load}; {here.versions}.")
