"""What the server's listings say of series, of one node, and of the traffic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..config.selection import matches
from ..store import Database
from ..store.rollups import HOUR
from .node_health import DAY, NodeHealth

RATE_SECONDS = 600


class Series(NamedTuple):
    id: int
    node: str
    node_label: str | None
    source: str
    series: str
    name: str | None
    district: str | None
    property: str | None
    unit: str | None
    latitude: float | None
    longitude: float | None
    low: float | None
    high: float | None
    retired: int
    line: int  # the id of the latest series that continues it, or its own
    last_time: float | None
    value: float | None  # at that time


_SERIES = f"""SELECT {", ".join(Series._fields[:-1])}, (
        SELECT max(nullif(r.value, s.no_data)) FROM reading r
        WHERE r.state = 1 AND r.series_id = s.id AND r.time = s.last_time)
    FROM series s"""


def find_series(db: Database, words: Sequence[str], **patterns: Sequence[str]) -> list[Series]:
    """Those that hold all the `words`, in any case, and match one of the patterns of each field."""

    def is_wanted(each: Series) -> bool:
        text = " ".join(map(str, filter(None, each[1:9]))).casefold()
        return all(word.casefold() in text for word in words) and all(
            any(matches(one.casefold(), (getattr(each, field) or "").casefold()) for one in given)
            for field, given in patterns.items()
            if given
        )

    found = filter(is_wanted, map(Series._make, db.rows(_SERIES)))
    return sorted(found, key=lambda each: (each.node, each.source, each.id))


def sources(db: Database, node: NodeHealth) -> list[dict[str, Any]]:
    """Those that have delivered, and those that have only failed."""
    query = "SELECT source, count(*), max(last_time) FROM series WHERE node = ? GROUP BY 1"
    held = {name: rest for name, *rest in db.rows(query, node.node)}
    return [
        {"source": name, "series": series, "last_time": last, "error": node.errors.get(name)}
        for name in sorted({*held, *node.errors})
        for series, last in [held.get(name, (0, None))]
    ]


def refusals(db: Database, node: str, now: float) -> list[dict[str, Any]]:
    """Of the last week."""
    rows = db.rows(
        "SELECT reason, suspicious, sum(count), max(time) FROM refusal WHERE hour > ? AND node = ?"
        " GROUP BY 1, 2 ORDER BY 2 DESC, 3 DESC",
        *(int(now - 7 * DAY), node),
    )
    return [
        {"reason": reason, "suspicious": bool(suspicious), "count": count, "last_time": last}
        for reason, suspicious, count, last in rows
    ]


def traffic(db: Database, now: float) -> dict[str, Any]:
    """The rate is that of the last ten minutes, and the day is this hour and the 23 before it."""
    recent = "SELECT sum(readings) FROM batch WHERE time > ? AND time < ?"
    day = "SELECT sum(readings) FROM traffic WHERE hour > ? AND hour <= ?"
    return {
        "readings_a_second": (db.value(recent, now - RATE_SECONDS, now + 60) or 0) / RATE_SECONDS,
        "readings_last_day": db.value(day, int(now - DAY), int(now // HOUR) * HOUR) or 0,
        "last_batch": db.value("SELECT time FROM batch ORDER BY id DESC LIMIT 1"),
    }
