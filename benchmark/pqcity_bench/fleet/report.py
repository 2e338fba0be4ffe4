"""The figures as Markdown, and the sizing that follows from them."""

import math
from collections.abc import Iterator, Sequence

from pqcity_broker.mosquitto import MAX_CONNECTIONS
from pqcity_node.uplink.pace import MIN_WAIT
from pqcity_server.control.known_keys import CACHED

from ..stats import percentile
from .links import SHARED
from .members import READINGS
from .run import ACCOUNTS, BACKLOG, WORKERS, Figures

FLEETS = (1_000, 10_000, 100_000, 1_000_000)
BUSY = 0.5  # the rest of each core is for syncs, and for catching up after an outage


def lines(figures: Figures) -> Iterator[str]:
    yield from _table(("Measured", "Result"), list(_measured(figures)))
    yield ""
    heading = ("Store", "Workers", "Keys", f"Messages of {READINGS} readings a second")
    cpu = "CPU ms a message: workers, PostgreSQL, Mosquitto"
    yield from _table((*heading, cpu), list(_rates(figures)))
    yield ""
    yield f"Extrapolated, for one message of {READINGS} readings a minute from each node:"
    yield ""
    heading = ("Nodes", "Workers", "PostgreSQL cores", "Mosquitto's one core")
    rows = [sizing(figures, nodes) for nodes in FLEETS]
    yield from _table((*heading, "A new account", "Disk a day"), rows)
    yield ""
    ordered = "; ".join(f"at {_round(nodes):,} nodes, {what}" for nodes, what in limits(figures))
    yield f"What gives out, first to last (extrapolated): {ordered}."


def sizing(figures: Figures, nodes: int) -> tuple[str, ...]:
    rates, messages = figures.rates[-1], nodes / 60
    rate = rates.cached if nodes <= CACHED else rates.fetched
    return (
        f"{nodes:,}",
        f"{math.ceil(messages * rate.cpu.workers / BUSY)}",
        f"{math.ceil(messages * rate.cpu.database / BUSY)}",
        f"{messages * rates.cached.cpu.broker:.0%}",
        f"{nodes * _account_slope(figures):.2f} s",
        f"{messages * 86400 * rates.stored_bytes / 1e9:,.0f} GB",
    )


def limits(figures: Figures) -> list[tuple[float, str]]:
    """The size of fleet at which each part that more workers do not help is used up."""
    sqlite, postgres = figures.rates[0].fetched, figures.rates[-1].cached
    stall = f"a new account holds Mosquitto up for the {MIN_WAIT:g} s that a node waits"
    found = [
        (60 * BUSY * sqlite.per_second, "SQLite's one worker is half busy"),
        (MIN_WAIT / _account_slope(figures), stall),
        (MAX_CONNECTIONS, "the server's own Mosquitto takes no more connections"),
    ]
    if postgres.cpu.broker:
        found.append((60 * BUSY / postgres.cpu.broker, "Mosquitto's core is half busy"))
    return sorted(found)


def _measured(figures: Figures) -> Iterator[tuple[str, str]]:
    outage = figures.outage
    fleet = f"{figures.shared:,} nodes on {SHARED} connections and {figures.own} on their own"
    yield "Fleet", f"{fleet}; {WORKERS} workers on PostgreSQL"
    for kind, times in sorted(figures.latencies.items(), reverse=True):
        spread = ", ".join(f"{1000 * percentile(times, p):,.0f}" for p in (50, 99))
        what = f"A message every {figures.period:g} s, {kind} connections: median, p99"
        yield what, f"{spread} ms"
    drained = f"{outage.frames:,} messages in {outage.seconds:.1f} s"
    yield f"All return at once, with {BACKLOG} messages each", drained
    yield "Peak memory of each worker", ", ".join(f"{mb:.0f}" for mb in figures.megabytes) + " MB"
    yield f"A new broker account, with {ACCOUNTS:,} there", f"{figures.account_seconds:.2f} s"


def _rates(figures: Figures) -> Iterator[tuple[str, ...]]:
    for each in figures.rates:
        for keys, rate in (("cached", each.cached), ("fetched", each.fetched)):
            cpu = ", ".join(f"{1000 * seconds:.2f}" for seconds in rate.cpu)
            yield each.database, str(each.workers), keys, f"{rate.per_second:,.0f}", cpu


def _account_slope(figures: Figures) -> float:
    """The seconds that each account in the broker adds to making a new one."""
    return figures.account_seconds / ACCOUNTS


def _round(number: float) -> int:
    return int(float(f"{number:.2g}"))


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    for row in (heading, ["---"] * len(heading), *rows):
        yield f"| {' | '.join(row)} |"
