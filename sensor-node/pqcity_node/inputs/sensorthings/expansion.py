"""Checks that `$expand=Datastream` tells the truth.

django-ogc-sensorthings 1.2.0 gives every row of a page one and the same Datastream. So a page
with one series is believed only once the service has shown two on a page, or has no other.
"""

from ...readings.items import Item
from .client import Client, Refused, Rejected, Slow
from .dialect import Dialect, sample
from .series import MULTI

TRUE, FALSE = "true expansion", "false expansion"  # as `Dialect.proven` holds them


class FalseExpansion(Exception):
    """Each Datastream must be asked on its own."""


def check(client: Client, dialect: Dialect, rows: list[Item], *clauses: str) -> None:
    """`rows` came from a query with `clauses`."""
    if TRUE in dialect.proven or not dialect.filters or "$expand" not in dialect.options:
        return
    named = [row for row in rows if row.record.series and not row.record.series.startswith(MULTI)]
    if len({row.record.series for row in named}) > 1:
        dialect.proven.add(TRUE)
    elif len(named) > 1:
        try:
            _compare(client, dialect, named, clauses)
        except (Rejected, Slow):
            dialect.proven.add(TRUE)  # for want of a way to ask
        except Refused:
            return


def _compare(client: Client, dialect: Dialect, rows: list[Item], clauses: tuple[str, ...]) -> None:
    first = rows[0]
    elsewhere = f"Datastream/id ne {dialect.literal(first.record.series)}"
    for other in sample(client, dialect.target(*clauses, elsewhere, top=1))[:1]:
        if other.record.series != first.record.series:
            if all(row.key != other.key for row in rows):
                both = " or ".join(
                    f"id eq {dialect.literal(row.key or '')}" for row in (first, other)
                )
                rows = sample(client, dialect.target(f"({both})", top=2))
            series = {row.key: row.record.series for row in rows}
            if other.key in series and series[other.key] == series.get(first.key):
                dialect.proven.add(FALSE)
                raise FalseExpansion
        dialect.proven.add(TRUE)
