"""A report as one page that needs no other file and no server."""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256

from jinja2 import Environment, PackageLoader

from ....query import words
from ....query.history import LineHistory
from ....query.report import Report, Summary
from ....store import Database
from .. import built, figures
from . import charts, history, times, wording
from .times import DAY, HOUR, Range

POINTS, ALL_POINTS = 750, 400_000  # of one chart, which are a month's hours, and of them all
LISTED = 20  # exceedances of one limit


def page(db: Database, report: Report) -> Iterator[str]:
    """In pieces, so that no more than one chart is in memory."""
    web = __name__.rsplit(".", 2)[0]
    environment = Environment(
        loader=PackageLoader(web, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    span = Range(report.since, report.until)
    points = min(POINTS, ALL_POINTS // max(len(report.summaries), 1))

    def chart(summary: Summary) -> tuple[charts.Chart | None, str]:
        """With what one point stands for."""
        if span.seconds > 2 * DAY:
            step = max(times.step_for(span.seconds, points), HOUR)
            stored = LineHistory(db, summary.line.id, span.since, span.until, with_stale=True)
            lines = charts.split_at_gaps(stored.from_hours(step), None, step)
        else:
            past = history.read(db, summary.line, span, points, with_stale=True)
            lines, step = (past.lines, past.step) if past else ([], 0)
        limits = charts.limits_of(
            summary.line, dict.fromkeys(each.standing.limit for each in summary.counts)
        )
        drawn = charts.chart(lines, span, report.zone, summary.line.unit, limits, small=True)
        return drawn, wording.STEP_LENGTHS.get(step, words.span(step)) if step else ""

    script = "" if built.absence() else (built.FOLDER / "report.js").read_text(encoding="utf-8")
    return environment.get_template("templates/report.html").generate(
        report=report,
        chart_of=chart,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        not_built=built.absence(),
        date=lambda when, seconds=False: times.written(when, report.zone, seconds),
        figures=figures,
        words=words,
        listed=LISTED,
    )
