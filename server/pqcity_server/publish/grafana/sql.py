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
COUNT = (
    "@count"  # of the window of `reading_text r`; NULL if it has none. No text can make it fail.
)
_COUNTS = {
    "sqlite": """CASE WHEN json_valid(r.json) THEN CASE
        WHEN json_extract(r.json, '$.parameters.count') BETWEEN 0 AND 1e12
        THEN json_extract(r.json, '$.parameters.count') END END""",
    "postgres": """CAST(substring(r.json FROM '"count": *([0-9]{1,12})') AS FLOAT)""",
}
AGO, DATE = "dateTimeFromNow", "dateTimeAsIso"
RAW_HOURS = 3  # ranges up to this long are drawn from raw rows

# The width of a bucket in seconds, for raw rows and for roll-ups.
FINE = "(($__interval_ms + 999) / 1000)"
COARSE = f"(($__interval_ms + {HOUR * 1000 - 1}) / {HOUR * 1000} * {HOUR})"


def in_dialect(sql: str, dialect: Dialect) -> str:
    """Fills in the words that differ between the databases."""
    words = {
        NOW: dialect.whole_now,
        FLOOR: dialect.floor,
        COUNT: " ".join(_COUNTS[dialect.name].split()),
    }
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
