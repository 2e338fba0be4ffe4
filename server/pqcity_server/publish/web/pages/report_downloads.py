"""The monthly report: a form, and the files that `pqcity server report` writes."""

import re
import time
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore

from flask import Blueprint, Response, request
from msgspec import structs
from werkzeug.exceptions import BadRequest

from pqcity_core.errors import PqcityError

from ....config.selection import fold
from ....query import report as reports
from ....query.search import alphabetical
from ....query.times import read_month
from ....store import Unavailable
from ...export.report import write_workbook
from ..visitors import Audience, open_to
from . import report, times
from .downloads import busy
from .lists import asked_selection
from .site import Site

MOST_SERIES = 1000  # a report is made in the server's own process, which has readings to store
MONTHS = 36  # in the menu; an address may name any
TYPES = {
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "html": "text/html",
}


def add_routes(blueprint: Blueprint, site: Site) -> None:
    one_at_a_time = BoundedSemaphore(1)

    @blueprint.get("/report")
    @open_to(Audience.DISTRICTS)
    def report_form() -> str:
        city, today = site.overview(), times.local(time.time(), site.zone)
        counted = today.year * 12 + today.month - 1
        districts = {each.district for each in city.series.items if each.district}
        return site.render(
            "report_form.html",
            city.time,
            is_still=True,
            months=[date(n // 12, n % 12 + 1, 1) for n in range(counted, counted - MONTHS, -1)],
            districts=sorted(districts, key=alphabetical),
            terms=asked_selection().terms(),
            series_count=len(city.series.items),
            most=MOST_SERIES,
        )

    @blueprint.get("/report.<any(xlsx, html):ending>")
    @open_to(Audience.DISTRICTS)
    def report_file(ending: str) -> Response:
        selection, now = asked_selection(), time.time()
        if not one_at_a_time.acquire(blocking=False):
            raise busy("Another report is being made.")
        try:
            since, until = read_month(request.args.get("month") or None, site.zone, now)
            selection = structs.replace(selection, since=since, until=until)
            with site.connect() as db:
                made = reports.make(db, site.server.settings(), selection, now, MOST_SERIES)
                content = _workbook(made) if ending == "xlsx" else "".join(report.page(db, made))
        except Unavailable:
            raise
        except PqcityError as error:
            raise BadRequest(str(error)) from None
        finally:
            one_at_a_time.release()
        terms = " ".join(term for given in selection.terms().values() for term in given)
        name = f"report {times.local(since, site.zone):%Y-%m} {fold(terms)}"
        name = re.sub(r"[^a-z0-9]+", "-", name)[:80].strip("-")
        headers = {"Content-Disposition": f"attachment; filename={name}.{ending}"}
        return Response(content, mimetype=TYPES[ending], headers=headers)


def _workbook(made: reports.Report) -> bytes:
    with TemporaryDirectory(prefix="pqcity-report-") as scratch:
        write_workbook(path := Path(scratch, "report.xlsx"), made, Path(scratch))
        return path.read_bytes()
