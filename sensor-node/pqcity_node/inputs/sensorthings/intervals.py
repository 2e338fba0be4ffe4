"""Observations that cover a long time. Services filter and sort them by their start, but publish
them at their end, when the polls and sweeps have long passed that start."""

import re
from contextlib import suppress

from pqcity_core.observation import parse_time

from ...readings.items import Item
from .client import Client, Missing, Refused
from .dialect import Dialect, from_time, sample, time_literal
from .pages import Part

LONGEST_SECONDS = 35 * 86400
FEW_ROWS, FEW_ROWS_ON_LOOPBACK = 100, 2000  # so few are simply read again
_END = re.compile(rb'"phenomenonTime":"[^"/]*/([^"]{1,50})"')


def end_of(row: Item) -> float | None:
    """The end of its interval, or else its time."""
    if row.time is None or not (match := _END.search(row.record.body)):
        return row.time
    return max(row.time, parse_time(match[1].decode(errors="replace"))[0] or row.time)


def overlaps(row: Item, earliest: float, until: float) -> bool:
    """True too for a row with no time."""
    if row.time is None:
        return True
    return row.time < until and (earliest <= row.time or earliest <= (end_of(row) or row.time))


def dated_by_end(row: Item) -> Item:
    """So that the sink keeps its key for as long as a sweep may find it."""
    end = end_of(row)
    return row if end == row.time else Item(row.record, row.key, end)


def query_across(client: Client, dialect: Dialect, part: Part, time: float) -> Part | None:
    """A query that holds the part's intervals across `time`, at a small cost, if there is one."""
    since, top = from_time(time - LONGEST_SECONDS), min(dialect.top, 1)
    few = FEW_ROWS_ON_LOOPBACK if client.address.loopback else FEW_ROWS
    with suppress(Refused, Missing):
        if not sample(
            client, dialect.target(part.clause, since, path=part.path, skip=few, top=top)
        ):
            return part
    # FROST-Server compares an interval's start for `gt`, and its end for `le`.
    moment = time_literal(time)
    across = f"(not (phenomenonTime gt {moment})) and (not (phenomenonTime le {moment}))"
    clause = " and ".join(filter(None, [part.clause, across]))
    with suppress(Refused, Missing):
        rows = sample(client, dialect.target(clause, since, path=part.path, top=top))
        if rows and all(end_of(row) != row.time for row in rows):
            return part._replace(clause=clause)
    return None
