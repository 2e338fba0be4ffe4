"""`pqcity bench data`."""

import logging

import click

TABLES = "transports", "polls"


@click.command()
@click.argument("tables", metavar="[TABLE]...", type=click.Choice(TABLES), nargs=-1)
def data(tables: tuple[str, ...]) -> None:
    """Measure a node's data on a metered link, over simulated days.

    TABLE is transports or polls. Each takes some minutes.
    """
    from pqcity_bench.node import data_cost

    logging.disable(logging.INFO)
    for table in tables or TABLES:
        for line in data_cost.TABLES[table]():
            click.echo(line)
        click.echo()
