"""`pqcity bench data`."""

import logging

import click


@click.command()
def data() -> None:
    """Measure what a node costs on a metered link in a month."""
    from pqcity_bench.node import data_cost

    logging.disable(logging.INFO)

    for line in data_cost.table():
        click.echo(line)
