"""`pqcity bench pipeline`."""

import logging
import shutil
from pathlib import Path

import click


@click.command()
@click.option("--scale", type=click.FloatRange(0.001, 1), default=1.0, help="Of every count.")
@click.option("--runs", type=click.IntRange(1, 99), default=3)
@click.option(
    "--telegraf",
    metavar="PROGRAM",
    help="A Telegraf to take turns with. It is pointed at loopback alone.",
)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(["node", "ingest", "disk", "latency", "growth"]),
    help="Take only these measures.",
)
def pipeline(scale: float, runs: int, telegraf: str | None, only: tuple[str, ...]) -> None:
    """Measure speed and disk beside Telegraf and other baselines."""
    from pqcity_bench import machine
    from pqcity_bench.pipeline import measures

    if not (program := telegraf and shutil.which(telegraf)) and telegraf is not None:
        raise click.BadParameter(f"{telegraf!r} is not a program.", param_hint="--telegraf")
    plan = measures.Plan(scale, runs, Path(program) if program else None)
    logging.disable(logging.INFO)
    here = machine.describe()
    for line in (measures.HEADING, ["---"] * len(measures.HEADING)):
        click.echo(f"| {' | '.join(line)} |")
    for line in measures.measure(plan, list(only)):
        click.echo(f"| {' | '.join(line)} |")
    click.echo(f"\n{here.device}, {here.cores} cores, load {here.load}; {here.versions}.")
