-- The views of readings. Their values, flags and reasons come from `store/values.py`.

-- The source lets an observation's id be looked up. The `+ 0` keeps SQLite from going through all
-- of a source's readings before it knows the series.
{view} every_version AS
SELECT r.id, n.name AS node, o.name AS source, s.series, r.key AS observation_id, r.time,
    {value} AS value, r.json, b.time AS received, r.zoneless, r.state,
    CASE WHEN EXISTS (SELECT 1 FROM seal WHERE seal.batch = b.id) OR {checkpoint} IS NOT NULL
        THEN 1 ELSE 0 END AS proved,
    r.value AS raw_value, {value_flag} AS value_flag, {mark_reason} AS mark_reason
FROM reading_text r
JOIN series_info s ON s.id = r.series_id AND r.source = s.source + 0
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node
JOIN batch b ON b.id = r.id / 65536;

-- The hours in which a series overlaps a later one of its line. The earlier wins only the later's
-- very first hour, and only if its readings there begin sooner and span more time.
{view} line_overlap AS
SELECT s.line, h.series_id, later.id AS later_id, h.hour,
    CASE WHEN EXISTS (SELECT 1 FROM hourly sooner
        WHERE sooner.series_id = later.id AND sooner.hour < h.hour AND sooner.readings > 0) THEN 0
    WHEN coalesce(
            (SELECT first_time FROM expired_keys WHERE series_id = later.id AND hour = h.hour),
            (SELECT min(time) FROM reading WHERE state = 1 AND series_id = later.id
                AND time >= h.hour AND time <= its.last_time))
        - coalesce(
            (SELECT first_time FROM expired_keys WHERE series_id = s.id AND hour = h.hour),
            (SELECT min(time) FROM reading WHERE state = 1 AND series_id = s.id
                AND time >= h.hour AND time <= h.last_time))
        > CASE WHEN its.last_time > h.last_time THEN its.last_time - h.last_time ELSE 0 END THEN 1
    ELSE 0 END AS earlier_wins
FROM series_info s CROSS JOIN hourly h CROSS JOIN series_info later CROSS JOIN hourly its
WHERE h.series_id = s.id AND later.line = s.line AND later.line_rank < s.line_rank
    AND its.series_id = later.id AND its.hour = h.hour AND its.readings > 0
    AND (its.last_time <= h.last_time
        OR EXISTS (SELECT 1 FROM reading kept WHERE kept.state = 1
            AND kept.series_id = later.id AND kept.time >= h.hour AND kept.time <= h.last_time)
        OR EXISTS (SELECT 1 FROM expired_keys gone WHERE gone.series_id = later.id
            AND gone.hour = h.hour AND gone.first_time <= h.last_time));

-- Of series that overlap in an hour, only the winner counts. One that loses to a later series
-- displaces no other, so the hour always keeps a row. If the earlier had stopped before the later's
-- first reading there, the hour has a row for each, so group by line and hour.
{view} line_hourly AS
SELECT coalesce(s.line, s.id) AS line, h.*
FROM series_info s JOIN hourly h ON h.series_id = s.id
WHERE s.line IS NULL OR (
    NOT EXISTS (SELECT 1 FROM line_overlap o
        WHERE o.series_id = s.id AND o.hour = h.hour AND o.earlier_wins = 0)
    AND NOT EXISTS (SELECT 1 FROM line_overlap o
        WHERE o.line = s.line AND o.later_id = s.id AND o.hour = h.hour AND o.earlier_wins = 1
            AND NOT EXISTS (SELECT 1 FROM line_overlap lost
                WHERE lost.series_id = o.series_id AND lost.hour = o.hour
                    AND lost.earlier_wins = 0)));

-- The readings of those hours. The casts let PostgreSQL look the hour up.
{view} line_reading AS
SELECT coalesce(s.line, s.id) AS line, r.id, r.series_id, r.key, r.time,
    {value} AS value, r.zoneless, r.json, r.value AS raw_value
FROM series_info s JOIN reading_text r ON r.series_id = s.id
WHERE r.state = 1 AND (s.line IS NULL OR r.time IS NULL OR (
    SELECT 1 FROM line_hourly l WHERE l.series_id = s.id
        AND l.hour BETWEEN CAST(r.time AS BIGINT) - 3601 AND CAST(r.time AS BIGINT) + 1
        AND l.hour + 0 <= r.time AND r.time < l.hour + 3600) = 1);

-- As `line_hourly`, for the series that have figures, and without their stale hours.
{view} line_figure AS
SELECT coalesce(s.line, s.id) AS line, s.mean_kind, f.*
FROM series_info s CROSS JOIN hourly_figure f
WHERE s.has_figures = 1 AND f.series_id = s.id
    AND (s.stale_since IS NULL OR f.hour < s.stale_since OR f.hour >= s.stale_until)
    AND (s.line IS NULL OR EXISTS (
        SELECT 1 FROM line_hourly l WHERE l.series_id = s.id AND l.hour = f.hour));

{view} versions AS
SELECT id, node, source, series, observation_id, time, value, json, received, zoneless,
    state AS standing, proved, raw_value, value_flag, mark_reason
FROM every_version WHERE state != 2;

{view} readings AS
SELECT id, node, source, series, observation_id, time, value, json, received, zoneless, proved,
    raw_value, value_flag, mark_reason
FROM every_version WHERE state = 1;

-- last_time ignores hours in the future, so a reading dated 2099 hides no silence.
{view} series AS
SELECT s.id, n.name AS node, o.name AS source, s.series, coalesce(s.label, s.name) AS name,
    coalesce(s.set_property, s.property) AS property, coalesce(s.set_unit, s.unit) AS unit,
    coalesce(s.set_latitude, s.latitude) AS latitude,
    coalesce(s.set_longitude, s.longitude) AS longitude, s.district,
    (SELECT h.last_time FROM hourly h WHERE h.series_id = s.id AND h.hour <= {now}
        ORDER BY h.hour DESC LIMIT 1) AS last_time,
    s.no_data, s.high, s.low, s.retired, coalesce(s.line, s.id) AS line, n.label AS node_label,
    s.mean_kind, s.statistic, s.overlaid
FROM series_info s
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node;
