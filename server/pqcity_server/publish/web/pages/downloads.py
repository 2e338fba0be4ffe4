"""A series' readings as CSV, and their proof."""

import io
import re
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from threading import BoundedSemaphore
from urllib.parse import urlencode

from flask import Blueprint, Response, request
from werkzeug.exceptions import BadRequest, Conflict, Forbidden, ServiceUnavailable

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.proof import Selection as ProvedRange
from pqcity_core.tabular import timestamp, write_rows

from ....config.selection import Selection, fold
from ....query import nodes
from ....query.nodes import Node
from ....query.readings import within
from ....query.series import Series
from ....store import Unavailable
from ... import export
from ...export import spreadsheets, tables
from .. import access
from ..visitors import Audience, open_to, visitor
from . import times
from .series import ID, asked_range, find
from .site import Site
from .times import Range

DOWNLOADS_AT_ONCE, PROOFS_AT_ONCE = 2, 1  # each holds one of the port's threads for long
PUBLIC_DOWNLOADS_AT_ONCE = 2  # apart, so that the public cannot keep the city from its own
ROWS_AT_ONCE = 500
WAIT_SECONDS, RETRY_SECONDS = 10, 2  # for a node to sign


def add_routes(blueprint: Blueprint, site: Site) -> None:
    downloads, proofs = BoundedSemaphore(DOWNLOADS_AT_ONCE), BoundedSemaphore(PROOFS_AT_ONCE)
    public_downloads = BoundedSemaphore(PUBLIC_DOWNLOADS_AT_ONCE)

    def chosen(id: int) -> tuple[Series, Range]:
        with site.connect() as db:
            series, now = find(db, id), time.time()
            return series, asked_range(db, site, series, now)

    @blueprint.get(f"/series/{ID}/readings.csv")
    @open_to(Audience.PUBLIC)
    def readings(id: int) -> Response:
        """`format` and `decimal-comma` are those of `server export`."""
        has_comma = bool(request.args.get("decimal-comma"))
        format = request.args.get("format", "excel-csv" if has_comma else "csv")
        if format not in ("csv", "excel-csv") or (has_comma and format == "csv"):
            raise BadRequest("The format is csv or excel-csv, which alone takes a decimal comma.")
        series, span = chosen(id)
        ids, times_only = series.part_ids(), Selection(since=span.since, until=span.until)
        connect, layout = site.connector(), tables.Layout(site.zone)

        def content() -> Iterator[str]:
            yield "\ufeff"  # without which Excel garbles °C
            with connect() as db:
                if format == "csv":
                    yield ",".join(export.COLUMNS) + "\r\n"
                    yield from _as_text(map(export.csv_row, within(db, ids, times_only)))
                else:
                    table = tables.table_of_lines(db, ids, times_only, layout)
                    yield from _as_text(spreadsheets.csv_rows(table), has_comma)

        response = _file(site, content(), series, span, "csv", "text/csv")
        places = public_downloads if visitor().is_public else downloads
        if not places.acquire(blocking=False):
            raise busy("Other downloads are running.")
        response.call_on_close(places.release)
        return response

    @blueprint.get(f"/series/{ID}/proof")
    @open_to(Audience.DISTRICTS)
    def proof(id: int) -> Response:
        """Of this series alone, and not of those that it continues: a proof names one node.

        A browser is shown the progress until the node has signed. A program waits a little."""
        if access.came_through_proxy_with_no_login():
            raise Forbidden("Through a proxy, proofs need a login. See `pqcity server user add`.")
        if _is_embedded_elsewhere():
            raise Forbidden("Another site's page cannot ask for a proof, but may link to it.")
        series, span = chosen(id)
        part = next(each for each in (series, *series.earlier) if each.id == id)
        with site.connect() as db:
            if not (found := nodes.load(db, name=part.node)):
                raise Forbidden("A proof speaks of its whole node, which your account may not see.")
        is_browser = "text/html" in request.accept_mimetypes.values()
        seconds = 0 if request.args.get("unsigned") else None if is_browser else WAIT_SECONDS
        selection = ProvedRange(part.source, part.series, span.since, span.until)
        if not proofs.acquire(blocking=False):
            if is_browser:
                return _progress(site, series, span, None)
            raise busy("Another proof is being made.")
        try:
            content = site.server.prove(part.node, selection, seconds)
        except Unavailable:
            raise
        except PqcityError as error:
            raise Conflict(str(error)) from None
        finally:
            proofs.release()
        if content is None:
            return _progress(site, series, span, found[0])
        return _file(site, content, part, span, "proof", "application/octet-stream")


def _is_embedded_elsewhere() -> bool:
    """Asking a node to sign spends its data, so a page of another site must not do it unseen."""
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    return is_foreign and request.headers.get("Sec-Fetch-Dest") != "document"


def _progress(site: Site, series: Series, span: Range, asked: Node | None) -> Response:
    """`asked` is None while another proof is being made. The next try ends at the present, or a
    live series would always have further readings to sign."""
    now = time.time()
    until = now if span.since < now < span.until else span.until
    kept = {"unsigned": "leave-out"} if request.args.get("unsigned") else {}
    query = urlencode(span.query() | {"to": timestamp(until)} | kept, safe=":")
    page = site.render("proof.html", now, series=series, asked=asked, query=query)
    return Response(page, 202, {"Refresh": f"{RETRY_SECONDS}; url=proof?{query}"})


def busy(why: str) -> ServiceUnavailable:
    return ServiceUnavailable(f"{why} Try again in a moment.", retry_after=10)


def _as_text(rows: Iterator[Iterable[object]], decimal_comma: bool = False) -> Iterator[str]:
    while some := list(islice(rows, ROWS_AT_ONCE)):
        write_rows(out := io.StringIO(), some, decimal_comma)
        yield out.getvalue()


def _file(
    site: Site, content: bytes | Iterator[str], series: Series, span: Range, ending: str, type: str
) -> Response:
    name = re.sub(r"[^a-z0-9]+", "-", fold(f"{series.node} {series.title()}"))[:80].strip("-")
    day = times.local(span.since, site.zone).date()
    disposition = f"attachment; filename={name}-{day}.{ending}"
    return Response(content, mimetype=type, headers={"Content-Disposition": disposition})
