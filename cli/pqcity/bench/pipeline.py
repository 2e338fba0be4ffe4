"""`pqcity bench pipeline`."""

import logging

import click


@click.command()
@click.option("--scale", type=click.FloatRange(0.001, 1), default=1.0, help="Of every count.")
@click.option("--runs", type=click.IntRange(1, 99), default=3, show_default=True)
def pipeline(scale: float, runs: int) -> None:
    """Measure speed and bytes beside the prototype and plaintext."""
    from pqcity_bench import machine
    from pqcity_bench.pipeline import targets

    logging.disable(logging.INFO)
    here = machine.describe()
    for line in (targets.HEADING, ["---"] * len(targets.HEADING)):
        click.echo(f"| {' | '.join(line)} |")
    for line in targets.measure(scale, runs):
        click.echo(f"| {' | '.join(line)} |")
    click.echo(f"\n{here.device}, {here.cores} cores, load {here.load}; {here.versions}.")
