"""`pqcity bench memory`."""

import click


@click.command()
@click.option(
    "--readings",
    type=click.IntRange(1, 2_000_000),
    multiple=True,
    default=(10_000, 1_000_000),
    help="Repeat it for each size.",
)
def memory(readings: tuple[int, ...]) -> None:
    """Measure a node's peak memory, on the default pair and install."""
    from pqcity_bench import machine
    from pqcity_bench.node import memory

    for line in memory.table(readings):
        click.echo(line)
    here = machine.describe()
    click.echo(f"\n{here.device}, {here.system}; {here.versions.partition(',')[0]}.")
