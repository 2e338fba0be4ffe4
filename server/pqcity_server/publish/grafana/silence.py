"""Which series are silent, by each one's usual cadence.

Each of a series' last hours with readings gives one wait: the mean between its readings or,
after an empty hour, the whole time since the last. The cadence is their median, which a past
outage does not move. Hours that have not begun are left out, so a reading dated 2099 is too.
The oldest hour has nothing before it, and gives the longest wait that its readings leave room for.
"""

from .sql import HOUR, HOURS_OF_R, NOW

HOURS = 12
CADENCES = 3  # of silence, before a series counts as silent
LEAST_SECONDS = 900  # polling, batching and the link may take this long


def pulse(series_ids: str = "series_info s") -> str:
    """After WITH, defines `pulse`: id, node, last_time, cadence and state, for each of `series_ids`
    that has a dated reading. `state` is the node's where that is revoked, retired where the series
    is retired or another continues it, and new until there is a cadence."""
    return f"""
recent AS MATERIALIZED (
    SELECT id, coalesce((
        SELECT hour FROM hourly WHERE series_id = s.id AND hour <= {NOW}
        ORDER BY hour DESC LIMIT 1 OFFSET {HOURS - 1}), -1000000000000) AS since
    FROM {series_ids}),
waits AS (
    SELECT r.id, hr.last_time, CASE
        WHEN lag(hr.hour) OVER w IS NULL THEN (hr.last_time - hr.hour) / nullif(hr.readings - 1, 0)
        WHEN lag(hr.hour) OVER w < hr.hour - {HOUR} THEN hr.last_time - lag(hr.last_time) OVER w
        ELSE (hr.last_time - lag(hr.last_time) OVER w) / hr.readings END AS wait
    FROM recent r CROSS JOIN {HOURS_OF_R} hr
    WHERE hr.series_id = r.id AND hr.hour >= r.since AND hr.hour <= {NOW}
    WINDOW w AS (PARTITION BY r.id ORDER BY hr.hour)),
ranked AS (
    SELECT id, last_time, wait, row_number() OVER w AS place, count(wait) OVER w AS known
    FROM waits WINDOW w AS (PARTITION BY id ORDER BY wait NULLS LAST
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)),
usual AS (
    SELECT id, max(last_time) AS last_time,
        max(CASE WHEN place = (known + 1) / 2 THEN wait END) AS cadence
    FROM ranked GROUP BY id),
pulse AS (
    SELECT u.id, n.name AS node, u.last_time, u.cadence, CASE
        WHEN n.revoked IS NOT NULL THEN 'revoked'
        WHEN s.retired = 1 OR s.line_rank > 0 THEN 'retired'
        WHEN u.cadence IS NULL THEN 'new'
        WHEN {NOW} - u.last_time > {CADENCES} * u.cadence
            AND {NOW} - u.last_time > {LEAST_SECONDS} THEN 'silent'
        ELSE 'active' END AS state
    FROM usual u JOIN series_info s ON s.id = u.id
    JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node)"""
