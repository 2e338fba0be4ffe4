"""`pqcity bench fleet`."""

import click


@click.command()
@click.option(
    "--nodes",
    type=click.IntRange(100, 50_000),
    default=10_000,
    help="That share a few broker connections.",
)
@click.option(
    "--connections",
    type=click.IntRange(0, 300),
    default=300,
    help="Further nodes, each on a connection of its own.",
)
@click.option(
    "--period",
    type=click.IntRange(1, 3600),
    default=60,
    help="Seconds between one node's messages.",
)
def fleet(nodes: int, connections: int, period: int) -> None:
    """Drive a city of nodes against a temporary server.

    The server has two workers, on PostgreSQL."""
    from pqcity_bench import machine
    from pqcity_bench.fleet import report, run

    here = machine.describe()
    for line in report.lines(run.measure(nodes, connections, period)):
        click.echo(line)
    click.echo(f"\n{here.device}, {here.cores} cores, load {here.load}; {here.versions}.")
