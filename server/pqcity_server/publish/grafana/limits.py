"""Each series' latest value, and whether it is beyond the `high` or `low` of `server.toml`."""

from .sql import HOUR, IN_SERVICE, NOW, real

FRESH_HOURS = 24
LATEST = real("""(SELECT nullif(r.value, s.no_data) FROM reading r
    WHERE r.state = 1 AND r.time = s.last_time AND r.series_id = s.id
    ORDER BY r.value DESC NULLS LAST LIMIT 1)""")  # of `series s`

# The rows of `series` whose fresh latest `value` is beyond a limit, with the `side`.
BEYOND = f"""(
    SELECT *, CASE WHEN value > high THEN 'high' ELSE 'low' END AS side FROM (
        SELECT s.*, {LATEST} AS value FROM series s
        WHERE {IN_SERVICE} AND coalesce(high, low) IS NOT NULL) limited
    WHERE (value > high OR value < low) AND last_time > {NOW} - {FRESH_HOURS * HOUR}) beyond"""
