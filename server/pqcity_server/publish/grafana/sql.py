"""SQL that dashboards share, in what SQLite and PostgreSQL have in common.

Habits that the SQLite plugin needs: a computed number is cast to FLOAT, since its first value
types the column, and a line's name is an expression, since a declared one fails on no rows.
Times in tables are milliseconds, which Grafana formats by their unit.
"""

from ...store import arrivals
from ...store.database import Dialect

HOUR = 3600
FROM, TO = "($__from / 1000)", "($__to / 1000 + 1)"
NOW, FLOOR = "@now", "@floor"
# Numbers in `r.json`: of a window's parameters, and of the point that a reading brings as its
# FeatureOfInterest. Each is NULL if it is missing, and no text can make one fail.
COUNT, RESULTANT, LONGITUDE, LATITUDE = "@count", "@resultant", "@longitude", "@latitude"
_NUMBER = "(-{0,1}[0-9]{1,3}([.][0-9]{1,30}){0,1}([eE]-[0-9]{1,2}){0,1})"
_FEATURE = """split_part(r.json, '"FeatureOfInterest"', 2)"""
_COORDINATES = r'"coordinates"\s*:\s*\[\s*'


def _extracted(low: float, high: float, *paths: str) -> str:
    """For SQLite: the first number at one of the paths that lies between the two."""
    numbers = (f"json_extract(r.json, '$.{path}')" for path in paths)
    cases = " ".join(f"WHEN {each} BETWEEN {low} AND {high} THEN {each}" for each in numbers)
    return f"CASE WHEN json_valid(r.json) THEN CASE {cases} END END"


def _coordinate(index: int) -> str:
    """For SQLite: of a Point, or of a Feature that holds one."""
    shapes = "FeatureOfInterest.feature.geometry", "FeatureOfInterest.feature"
    return _extracted(-180, 180, *(f"{shape}.coordinates[{index}]" for shape in shapes))


def _matched(text: str, pattern: str) -> str:
    """For PostgreSQL, whose cast to JSON fails on some texts: the pattern's first group."""
    return f"CAST(substring({text} FROM '{pattern}') AS FLOAT)"


_IN_JSON = {
    "sqlite": {
        COUNT: _extracted(0, 10**12, "parameters.count"),
        RESULTANT: _extracted(0, 1, "parameters.resultant"),
        LONGITUDE: _coordinate(0),
        LATITUDE: _coordinate(1),
    },
    "postgres": {
        COUNT: _matched("r.json", '"count": *([0-9]{1,12})'),
        RESULTANT: _matched("r.json", '"resultant": *(0[.][0-9]{1,30}|[01])'),
        LONGITUDE: _matched(_FEATURE, rf"{_COORDINATES}{_NUMBER}\s*,"),
        LATITUDE: _matched(_FEATURE, rf"{_COORDINATES}[^],[]+,\s*{_NUMBER}\s*[],]"),
    },
}
AGO, DATE = "dateTimeFromNow", "dateTimeAsIso"
RAW_HOURS = 3  # ranges up to this long are drawn from raw rows

# The width of a bucket in seconds, for raw rows and for roll-ups.
FINE = "(($__interval_ms + 999) / 1000)"
COARSE = f"(($__interval_ms + {HOUR * 1000 - 1}) / {HOUR * 1000} * {HOUR})"


def in_dialect(sql: str, dialect: Dialect) -> str:
    """Fills in the words that differ between the databases."""
    words = {NOW: dialect.whole_now, FLOOR: dialect.floor, **_IN_JSON[dialect.name]}
    for word, meaning in words.items():
        sql = sql.replace(word, meaning)
    return sql


def real(number: str) -> str:
    return f"CAST({number} AS FLOAT)"


def times(column: str) -> str:
    return f"{column} >= {FROM} AND {column} < {TO}"


def hours(column: str) -> str:
    """Every hour that the range touches."""
    return f"{column} > {FROM} - {HOUR} AND {column} < {TO}"


def fine(time: str) -> str:
    return f"CAST({FLOOR}({time} / {FINE}) AS BIGINT) * {FINE}"


def coarse(hour: str) -> str:
    return f"{hour} / {COARSE} * {COARSE}"


def raw(longest: int = RAW_HOURS) -> str:
    """Whether the range is short, and retention has left it whole. Grafana's ends may be ragged."""
    return f"""({TO} - {FROM} <= {longest * HOUR + 60} AND (
        NOT EXISTS (SELECT 1 FROM setting WHERE name = 'retention')
        OR {FROM} >= coalesce(
            (SELECT time FROM batch WHERE id = (SELECT min(batch) FROM batch_root)), {TO})))"""


def chosen(variable: str, value: str) -> str:
    values = f"(${{{variable}:sqlstring}})"
    return f"('' IN {values} OR {value} IN {values})"


def bars(rows: str) -> str:
    """`rows` has time, line, value and the bucket's seconds. Grafana makes a bar as wide as the
    smallest gap in its line, so each is followed by a bucket of zero where there is no other."""
    return f"""SELECT time + seconds * after AS time, line || '' AS line,
            {real("sum(value * (1 - after))")} AS value
        FROM ({rows}) bar CROSS JOIN (SELECT 0 AS after UNION ALL SELECT 1) both_buckets
        GROUP BY 1, 2 ORDER BY 1"""


PAIR = "p.kem || ' + ' || p.signature"
NODES = """SELECT name || coalesce(' · ' || label, '') AS "__text", name AS "__value"
    FROM node ORDER BY name"""

# What arrived in the range. A row belongs to the bucket that starts at `time` and lasts `seconds`.
TRAFFIC = f"""(
    SELECT {fine("time")} AS time, {FINE} AS seconds, node, profile,
        1 AS frames, readings, payload_bytes, wire_bytes
    FROM batch WHERE {raw()} AND {arrivals.between(FROM, TO)}
    UNION ALL
    SELECT {coarse("hour")}, {COARSE}, node, profile, frames, readings, payload_bytes, wire_bytes
    FROM traffic WHERE NOT {raw()} AND {hours("hour")})"""
