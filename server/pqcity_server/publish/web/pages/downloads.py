"""A series' readings as CSV, and their proof."""

import io
import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from threading import BoundedSemaphore

from flask import Blueprint, Response
from werkzeug.exceptions import Conflict, Forbidden, ServiceUnavailable

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.proof import Selection as ProvedRange
from pqcity_core.tabular import write_csv

from ....config.selection import Selection, fold
from ....query import nodes
from ....query.readings import within
from ....query.series import Series
from ....store import Database, Unavailable
from ... import export
from .. import access
from ..visitors import Audience, open_to
from . import times
from .series import ID, asked_range, find
from .site import Site
from .times import Range

DOWNLOADS_AT_ONCE, PROOFS_AT_ONCE = 2, 1  # each holds one of the port's threads for long
ROWS_AT_ONCE = 500


def add_routes(blueprint: Blueprint, site: Site) -> None:
    downloads, proofs = BoundedSemaphore(DOWNLOADS_AT_ONCE), BoundedSemaphore(PROOFS_AT_ONCE)
    has_password = bool(site.server.settings().web.password)

    def chosen(id: int) -> tuple[Series, Range]:
        with site.connect() as db:
            series, now = find(db, id), time.time()
            return series, asked_range(db, site, series, now)

    @blueprint.get(f"/series/{ID}/readings.csv")
    @open_to(Audience.PUBLIC)
    def readings(id: int) -> Response:
        series, span = chosen(id)
        rows = _csv(site.connector(), series, span)
        response = _file(site, rows, series, span, "csv", "text/csv")
        _take(downloads, "Other downloads are running.")
        response.call_on_close(downloads.release)
        return response

    @blueprint.get(f"/series/{ID}/proof")
    @open_to(Audience.DISTRICTS)
    def proof(id: int) -> Response:
        """Of this series alone, and not of those that it continues: a proof names one node."""
        if access.came_through_proxy() and not has_password:
            raise Forbidden("Through a proxy, proofs need a password under [web] in server.toml.")
        series, span = chosen(id)
        part = next(each for each in (series, *series.earlier) if each.id == id)
        with site.connect() as db:
            if not nodes.load(db, name=part.node):
                raise Forbidden("A proof speaks of its whole node, which your account may not see.")
        selection = ProvedRange(part.source, part.series, span.since, span.until)
        _take(proofs, "Another proof is being made.")
        try:
            content = site.server.prove(part.node, selection)
        except Unavailable:
            raise
        except PqcityError as error:
            raise Conflict(str(error)) from None
        finally:
            proofs.release()
        return _file(site, content, part, span, "proof", "application/octet-stream")


def _take(places: BoundedSemaphore, why_not: str) -> None:
    if not places.acquire(blocking=False):
        raise ServiceUnavailable(f"{why_not} Try again in a moment.", retry_after=10)


def _csv(connect: Callable[[], Database], series: Series, span: Range) -> Iterator[str]:
    """The `csv` export, after a byte-order mark, without which Excel garbles °C."""
    yield f"\ufeff{','.join(export.COLUMNS)}\r\n"
    with connect() as db:
        found = within(db, series.part_ids(), Selection(since=span.since, until=span.until))
        while rows := list(map(export.csv_row, islice(found, ROWS_AT_ONCE))):
            write_csv(out := io.StringIO(), export.COLUMNS, rows)
            yield out.getvalue().partition("\n")[2]


def _file(
    site: Site, content: bytes | Iterator[str], series: Series, span: Range, ending: str, type: str
) -> Response:
    name = re.sub(r"[^a-z0-9]+", "-", fold(f"{series.node} {series.title()}"))[:80].strip("-")
    day = times.local(span.since, site.zone).date()
    disposition = f"attachment; filename={name}-{day}.{ending}"
    return Response(content, mimetype=type, headers={"Content-Disposition": disposition})
