"""The City dashboard: what the sensors say, and which say nothing.

A variable's value is a series' id, never its text: names come from nodes, and Grafana expands
macros even inside a quoted string.
"""

from ...query.places import LOOK_BACK_SECONDS
from ...store.values import FLAG, MARK_REASON, PLAIN_VALUE, VALUE
from . import means
from .model import Dashboard, Panel, Variable
from .sql import (
    AGO,
    DATE,
    FROM,
    LATITUDE,
    LONGITUDE,
    NODES,
    RAW_HOURS,
    TO,
    chosen,
    coarse,
    fine,
    hours,
    raw,
    real,
    times,
)

LINES = 20
LINE_RAW_HOURS = 24
RAW_ROWS = 500
_MEASURE = "coalesce(property, 'Unnamed') || coalesce(' (' || nullif(unit, '') || ')', '')"
_DISTRICT = "coalesce(district, 'No district')"
_NAME = "coalesce(name, source || ' ' || series)"
_NODE = "node || coalesce(' · ' || node_label, '')"


def _options(text: str, order: str) -> str:
    return f"""SELECT {text} AS "__text", CAST(min(id) AS TEXT) AS "__value"
        FROM series WHERE line = id GROUP BY 1 ORDER BY {order}"""


def _shares_text(variable: str, text: str) -> str:
    """Whether a series shares `text` with those that the variable names."""
    return f"{text} IN (SELECT {text} FROM series WHERE {chosen(variable, 'CAST(id AS TEXT)')})"


# A series that another continues shows only as part of that one.
_CHOSEN = f"line = id AND {_shares_text('district', _DISTRICT)} AND {chosen('node', 'node')}"
_CHOSEN_OF_MEASURE = f"{_shares_text('measure', _MEASURE)} AND {_CHOSEN}"
_STATUS = "series JOIN series_status ON series_id = id"
_LAST_READING = f'{real("measured * 1000")} AS "Last reading"'
_ITS_READINGS = """FROM reading_text r
    WHERE r.state = 1 AND r.series_id = s.id AND r.time <= s.measured"""
_PLACED = """r.json LIKE '%"FeatureOfInterest"%'"""
_LIMITS = " ".join(
    f"""UNION ALL SELECT DISTINCT time, '{side.title()} limit ' || {side}, {side}
    FROM named CROSS JOIN (SELECT {FROM} AS time UNION ALL SELECT {TO} - 1) ends
    WHERE {side} IS NOT NULL"""
    for side in ("high", "low")
)


def _chart(title: str, which: str, raw_hours: int, *, few: bool) -> str:
    """A line for each `title`, in which every series counts alike however often it reports. A few
    series get their limits drawn too.

    SQLite keeps the order of a CROSS JOIN: a few series are looked up, and many are scanned for.
    The views of lines are asked only about series that continue each other, which is faster.
    Likewise, a title goes the long way, through `figured`, only if one of its series has figures.
    If their kinds of mean differ, it takes the plainest.
    """
    tables = "shown s CROSS JOIN hourly hr" if few else "hourly hr CROSS JOIN shown s"
    mean = "sum(hr.total) / sum(hr.numbers)" if few else "avg(hr.total / hr.numbers)"
    readings = f"""{raw(raw_hours)} AND r.series_id = s.id AND r.state = 1 AND {times("r.time")}
        AND (s.alone OR EXISTS (SELECT 1 FROM line_reading l WHERE l.id = r.id))"""
    own_mean = means.of_totals("f.mean_kind", "sum(f.total)", "sum(f.across)", "sum(f.weight)")
    return f"""
        WITH named AS MATERIALIZED (SELECT id, {title} AS title, high, low FROM series {which}),
        parts AS MATERIALIZED (
            SELECT i.id, n.id AS latest, min(n.id) OVER (PARTITION BY n.title) AS titled,
                i.no_data, i.overlaid, i.mean_kind, i.statistic, i.line IS NULL AS alone,
                max(i.has_figures) OVER (PARTITION BY n.title) AS any_figures, i.has_figures,
                min(i.mean_kind) OVER (PARTITION BY n.title) AS title_kind
            FROM named n CROSS JOIN series_info i WHERE coalesce(i.line, i.id) = n.id + 0),
        shown AS MATERIALIZED (SELECT * FROM parts WHERE any_figures = 0),
        valued AS MATERIALIZED (
            SELECT {fine("r.time")} AS time, s.latest, s.titled, s.title_kind, s.mean_kind,
                {VALUE} AS value, {means.weight("s.statistic")} AS weight,
                {means.resultant("s.mean_kind", "s.statistic")} AS resultant
            FROM parts s CROSS JOIN reading_text r WHERE s.any_figures = 1 AND {readings}),
        figured AS MATERIALIZED (
            SELECT time, titled, title_kind,
                {means.of_values("mean_kind", "value", "weight", "resultant")} AS value
            FROM valued WHERE {means.is_counted("mean_kind", "value")}
            GROUP BY 1, 2, 3, latest, mean_kind
            UNION ALL
            SELECT {coarse("f.hour")}, s.titled, s.title_kind, {own_mean}
            FROM parts s CROSS JOIN line_figure f
            WHERE s.has_figures = 1 AND f.series_id = s.id
                AND NOT {raw(raw_hours)} AND {hours("f.hour")}
            GROUP BY 1, 2, 3, s.latest, f.mean_kind
            UNION ALL
            SELECT {coarse("l.hour")}, s.titled, s.title_kind, sum(l.total) / sum(l.numbers)
            FROM parts s CROSS JOIN line_hourly l
            WHERE s.any_figures > s.has_figures AND l.series_id = s.id
                AND NOT {raw(raw_hours)} AND {hours("l.hour")} AND l.numbers > 0
            GROUP BY 1, 2, 3, s.latest)
        SELECT p.time, n.title || '' AS line, {real("avg(p.value)")} AS value
        FROM (
            SELECT {fine("r.time")} AS time, s.latest, avg(r.value) AS value
            FROM shown s CROSS JOIN reading r
            WHERE {readings} AND abs({PLAIN_VALUE}) < 1e100
            GROUP BY 1, 2) p
        JOIN named n ON n.id = p.latest GROUP BY 1, 2
        UNION ALL
        SELECT h.time, n.title || '', h.value
        FROM (
            SELECT {coarse("hr.hour")} AS time, s.titled, {real(mean)} AS value
            FROM {tables} WHERE s.id = hr.series_id
                AND NOT {raw(raw_hours)} AND {hours("hr.hour")} AND hr.numbers > 0
                AND (s.alone OR EXISTS (
                    SELECT 1 FROM line_hourly l WHERE l.series_id = s.id AND l.hour = hr.hour))
            GROUP BY 1, 2
            UNION ALL
            SELECT time, titled, {real(means.of_values("title_kind", "value"))}
            FROM figured WHERE value IS NOT NULL GROUP BY 1, 2, title_kind) h
        JOIN named n ON n.id = h.titled {_LIMITS * few} ORDER BY 1, 2"""


def _text_if_placed(age: int) -> str:
    """Of the reading that came this many seconds before the latest of the series `s`."""
    return f"""(SELECT CASE WHEN {_PLACED} THEN r.json END {_ITS_READINGS} - {age}
        ORDER BY r.time DESC LIMIT 1)"""


def _map() -> str:
    """Each series stands where `query/places.py` puts it."""
    earlier = ", ".join(map(_text_if_placed, LOOK_BACK_SECONDS))
    is_placed = "abs(own_latitude) <= 90 AND abs(own_longitude) <= 180"
    is_placed += " AND (own_latitude != 0 OR own_longitude != 0)"
    place = ", ".join(
        f"{real(f'CASE WHEN {is_placed} THEN own_{axis} ELSE {axis} END')} AS {axis}"
        for axis in ("latitude", "longitude")
    )
    return f"""
        WITH shown AS MATERIALIZED (
            SELECT id, {_NAME} AS title, {_DISTRICT} AS district, latitude, longitude,
                latest, measured
            FROM {_STATUS} WHERE {_CHOSEN_OF_MEASURE} AND retired = 0
                AND node NOT IN (SELECT name FROM node WHERE revoked IS NOT NULL)),
        with_text AS MATERIALIZED (
            SELECT s.*, coalesce({_text_if_placed(0)}, CASE
                WHEN latitude + longitude IS NULL AND coalesce({earlier}) IS NOT NULL
                THEN (SELECT r.json {_ITS_READINGS} AND {_PLACED} ORDER BY r.time DESC LIMIT 1)
                END) AS json
            FROM shown s),
        with_place AS MATERIALIZED (
            SELECT r.*, {LATITUDE} AS own_latitude, {LONGITUDE} AS own_longitude FROM with_text r)
        SELECT * FROM (
            SELECT title AS "Series", district AS "District", {place},
                {real("latest")} AS "Value", {_LAST_READING}
            FROM with_place) placed
        WHERE latitude IS NOT NULL AND longitude IS NOT NULL"""


CITY = Dashboard(
    "City",
    variables=[
        Variable("measure", "Measure", _options(_MEASURE, "count(*) DESC, 1"), many=False),
        Variable("district", "District", _options(_DISTRICT, "1")),
        Variable("node", "Node", NODES),
        Variable(
            "series",
            "Series",
            f"""SELECT {_NAME} || ' · ' || {_NODE} AS "__text",
                CAST(id AS TEXT) AS "__value"
            FROM series WHERE {_CHOSEN_OF_MEASURE} ORDER BY 1""",
        ),
    ],
    panels=[
        Panel(
            "numbers",
            "Series now",
            "A series is new until it has two readings. "
            "Retired ones, and those of revoked nodes, are left out.",
            f"""WITH states AS MATERIALIZED (
                SELECT series_state AS state FROM {_STATUS} WHERE {_CHOSEN})
            SELECT count(*) FILTER (WHERE state = 'active') AS "Active",
                count(*) FILTER (WHERE state = 'silent') AS "Silent",
                count(*) FILTER (WHERE state = 'new') AS "New"
            FROM states""",
            width=6,
            height=7,
            alarms=["Silent"],
        ),
        Panel(
            "table",
            "Silent series",
            "Those that have stopped by themselves, and not with their node.",
            f"""SELECT {_NAME} AS "Series", {_DISTRICT} AS "District", {_NODE} AS "Node",
                {_LAST_READING}, {real("cadence")} AS "Usual wait"
            FROM {_STATUS} WHERE {_CHOSEN} AND id IN (
                SELECT series_id FROM troubles WHERE ended IS NULL AND kind = 'silent')
            ORDER BY 4 DESC""",
            width=9,
            height=7,
            units={"Last reading": AGO, "Usual wait": "s"},
        ),
        Panel(
            "table",
            "Beyond a limit",
            "By the limits in server.toml, until a number or mean is within again.",
            f"""SELECT {_NAME} AS "Series", side AS "State", {real("value")} AS "Value",
                {real("CASE side WHEN 'high' THEN high WHEN 'low' THEN low END")} AS "Limit",
                unit AS "Unit", {_NODE} AS "Node", {real("since * 1000")} AS "Since",
                {_LAST_READING}
            FROM (SELECT series_id, subject AS side, value, since, measured FROM troubles
                WHERE ended IS NULL AND kind IN ('limit', 'exceedance')) t
            JOIN series ON id = series_id WHERE {_CHOSEN} ORDER BY since DESC""",
            width=9,
            height=7,
            units={"Since": AGO, "Last reading": AGO},
        ),
        Panel(
            "lines",
            "${measure:text} by district",
            f"The mean of each district's series. Past {RAW_HOURS} hours, from hourly means.",
            _chart(_DISTRICT, f"WHERE {_CHOSEN_OF_MEASURE}", RAW_HOURS, few=False),
            height=11,
            interval="5m",
        ),
        Panel(
            "map",
            "${measure:text} now",
            "The latest value of each series that has a location, or whose readings bring one. "
            "Retired ones, and those of revoked nodes, are left out.",
            _map(),
            height=11,
            units={"Last reading": AGO},
        ),
        Panel(
            "lines",
            "${measure:text} by series",
            f"The first {LINES} series chosen. Past {LINE_RAW_HOURS} hours, from hourly means.",
            _chart(
                f"{_NAME} || ' · ' || coalesce(node_label, node) || ' #' || id",
                f"""WHERE {_CHOSEN_OF_MEASURE} AND {chosen("series", "CAST(id AS TEXT)")}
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
            f"""SELECT {_NAME} AS "Series", property AS "Property", {real("latest")} AS "Value",
                unit AS "Unit", {_LAST_READING},
                {_DISTRICT} AS "District", {_NODE} AS "Node"
            FROM {_STATUS} WHERE {_CHOSEN} AND retired = 0 ORDER BY 6, 1""",
            width=24,
            height=12,
            units={"Last reading": AGO},
        ),
        Panel(
            "table",
            "Calibrated and invalid readings",
            f"Of the first {LINES} series chosen that have a calibration, a valid range or a mark: "
            f"those of their last {RAW_ROWS} readings in the range that these have changed.",
            f"""WITH named AS MATERIALIZED (
                SELECT id AS latest, {_NAME} AS title FROM series
                WHERE id IN (SELECT coalesce(line, id) FROM series_info WHERE overlaid = 1)
                    AND {_CHOSEN_OF_MEASURE} AND {chosen("series", "CAST(id AS TEXT)")}
                ORDER BY id LIMIT {LINES}),
            parts AS MATERIALIZED (
                SELECT id, title, {_NODE} AS node, no_data, overlaid, coalesce((
                    SELECT time FROM reading WHERE state = 1 AND series_id = series.id
                        AND {times("time")} ORDER BY time DESC LIMIT 1 OFFSET {RAW_ROWS - 1}),
                    {FROM}) AS since,
                    id IN (SELECT id FROM series_info WHERE line IS NOT NULL) AS joined
                FROM series JOIN named ON line = latest WHERE overlaid = 1)
            SELECT * FROM (
                SELECT s.title AS "Series", {real("r.time * 1000")} AS "Time",
                    {real(VALUE)} AS "Value", {real("r.value")} AS "Raw value", {FLAG} AS "Why",
                    coalesce({MARK_REASON}, '') AS "Reason", s.node AS "Node"
                FROM parts s CROSS JOIN reading r
                WHERE r.state = 1 AND r.series_id = s.id AND r.time >= s.since AND r.time < {TO}
                    AND (NOT s.joined OR EXISTS (SELECT 1 FROM line_reading l WHERE l.id = r.id))
            ) recent
            WHERE "Why" IS NOT NULL ORDER BY 2 DESC, 1""",
            width=24,
            units={"Time": DATE},
        ),
    ],
)
