"""The City dashboard: what the sensors say, and which say nothing.

A variable's value is a series' id, never its text: names come from nodes, and Grafana expands
macros even inside a quoted string.
"""

from .model import Dashboard, Panel, Variable
from .silence import CADENCES, LEAST_SECONDS, pulse
from .sql import AGO, NODES, RAW_HOURS, chosen, coarse, fine, hours, raw, real, times

LINES = 20
LINE_RAW_HOURS = 24
_MEASURE = "coalesce(property, 'Unnamed') || coalesce(' (' || nullif(unit, '') || ')', '')"
_DISTRICT = "coalesce(district, 'No district')"
_NAME = "coalesce(name, source || ' ' || series)"


def _options(text: str, order: str) -> str:
    return f"""SELECT {text} AS "__text", CAST(min(id) AS TEXT) AS "__value"
        FROM series_info GROUP BY 1 ORDER BY {order}"""


def _like(variable: str, text: str) -> str:
    """Whether a series shares `text` with those that the variable names."""
    return (
        f"{text} IN (SELECT {text} FROM series_info WHERE {chosen(variable, 'CAST(id AS TEXT)')})"
    )


_HERE = f"{_like('district', _DISTRICT)} AND {chosen('node', 'node')}"
_MEASURED = f"{_like('measure', _MEASURE)} AND {_HERE}"
_NO_DATA = "(SELECT no_data FROM series_info WHERE id = {})"
_LATEST = real(f"""(SELECT max(nullif(r.value, {_NO_DATA.format("s.id")})) FROM reading r
    WHERE r.state = 1 AND r.time = s.last_time AND r.series_id = s.id)""")


def _chart(series: str, raw_hours: int, *, few: bool) -> str:
    """The mean of each line, in which every series counts alike however often it reports.

    SQLite keeps the order of a CROSS JOIN: a few series are looked up, and many are scanned for.
    """
    tables = "shown s CROSS JOIN hourly hr" if few else "hourly hr CROSS JOIN shown s"
    return f"""
        WITH shown AS MATERIALIZED ({series})
        SELECT p.time, s.line || '' AS line, {real("avg(p.value)")} AS value
        FROM (
            SELECT {fine("r.time")} AS time, r.series_id, avg(nullif(r.value, i.no_data)) AS value
            FROM shown s CROSS JOIN series_info i CROSS JOIN reading r
            WHERE {raw(raw_hours)} AND i.id = s.id AND r.series_id = s.id AND r.state = 1
                AND {times("r.time")} AND abs(r.value) < 1e100
            GROUP BY 1, 2) p
        JOIN shown s ON s.id = p.series_id GROUP BY 1, 2
        UNION ALL
        SELECT {coarse("hr.hour")}, s.line || '', {real("avg(hr.total / hr.numbers)")}
        FROM {tables} WHERE s.id = hr.series_id
            AND NOT {raw(raw_hours)} AND {hours("hr.hour")} AND hr.numbers > 0
        GROUP BY 1, 2 ORDER BY 1, 2"""


CITY = Dashboard(
    "City",
    variables=[
        Variable("measure", "Measure", _options(_MEASURE, "count(*) DESC, 1"), many=False),
        Variable("district", "District", _options(_DISTRICT, "1")),
        Variable("node", "Node", NODES),
        Variable(
            "series",
            "Series",
            f"""SELECT {_NAME} || ' · ' || node AS "__text", CAST(id AS TEXT) AS "__value"
            FROM series WHERE {_MEASURED} ORDER BY 1""",
        ),
    ],
    panels=[
        Panel(
            "numbers",
            "Series now",
            "A series is new until it has two readings. Those of revoked nodes are left out.",
            f"""WITH {pulse()}
            SELECT count(*) FILTER (WHERE state = 'active') AS "Active",
                count(*) FILTER (WHERE state = 'silent') AS "Silent",
                count(*) FILTER (WHERE state = 'new') AS "New"
            FROM pulse WHERE id IN (SELECT id FROM series WHERE {_HERE})""",
            width=6,
            height=7,
            alarms=["Silent"],
        ),
        Panel(
            "table",
            "Silent series",
            f"Nothing for {CADENCES} times the usual wait, and for {LEAST_SECONDS // 60} minutes.",
            f"""WITH {pulse()}
            SELECT {_NAME} AS "Series", {_DISTRICT} AS "District", node AS "Node",
                {real("p.last_time * 1000")} AS "Last reading", {real("cadence")} AS "Usual wait"
            FROM pulse p JOIN series USING (id, node)
            WHERE state = 'silent' AND {_HERE} ORDER BY p.last_time DESC""",
            width=18,
            height=7,
            units={"Last reading": AGO, "Usual wait": "s"},
        ),
        Panel(
            "lines",
            "${measure:text} by district",
            f"The mean of each district's series. Past {RAW_HOURS} hours, from hourly means.",
            _chart(
                f"SELECT id, {_DISTRICT} AS line FROM series WHERE {_MEASURED}",
                RAW_HOURS,
                few=False,
            ),
            height=11,
            interval="5m",
        ),
        Panel(
            "map",
            "${measure:text} now",
            "The latest value of each series that has a location.",
            f"""SELECT {_NAME} AS "Series", {_DISTRICT} AS "District",
                latitude, longitude, {_LATEST} AS "Value",
                {real("last_time * 1000")} AS "Last reading"
            FROM series s WHERE {_MEASURED} AND latitude IS NOT NULL AND longitude IS NOT NULL""",
            height=11,
            units={"Last reading": AGO},
        ),
        Panel(
            "lines",
            "${measure:text} by series",
            f"The first {LINES} series chosen. Past {LINE_RAW_HOURS} hours, from hourly means.",
            _chart(
                f"""SELECT id, {_NAME} || ' · ' || node || ' #' || id AS line FROM series
                WHERE {_MEASURED} AND {chosen("series", "CAST(id AS TEXT)")}
                ORDER BY id LIMIT {LINES}""",
                LINE_RAW_HOURS,
                few=True,
            ),
            width=24,
            interval="1s",
        ),
        Panel(
            "table",
            "Latest readings",
            "Of every measure. A result that is not a number has no value here.",
            f"""SELECT {_NAME} AS "Series", property AS "Property", {_LATEST} AS "Value",
                unit AS "Unit", {real("last_time * 1000")} AS "Last reading",
                {_DISTRICT} AS "District", node AS "Node"
            FROM series s WHERE {_HERE} ORDER BY 6, 1""",
            width=24,
            height=12,
            units={"Last reading": AGO},
        ),
    ],
)
