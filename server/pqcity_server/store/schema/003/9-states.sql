-- The state of nodes and series, and the troubles. Silence is timed only up to the moment at which
-- the server could last hear, so that nobody else is blamed for the server's own outage.

-- A card declares a signing key in its first sync. So a node whose keys are all an earlier card's
-- has a new card that has never run.
{view} node_contact AS
SELECT id, has_run, CASE has_run WHEN 1 THEN last_seen ELSE enrolled END AS last_heard FROM (
    SELECT n.id, n.last_seen, n.enrolled, CASE WHEN n.last_seen IS NULL THEN 0
        WHEN EXISTS (SELECT 1 FROM signing_key k WHERE k.node = n.id AND k.identity = n.identity)
            THEN 1
        WHEN EXISTS (SELECT 1 FROM signing_key k WHERE k.node = n.id) THEN 0
        ELSE 1 END AS has_run
    FROM node n) card;

-- A node is overdue once it has missed two heartbeats and a half, or an hour after its enrolment.
-- It always gets 15 seconds past one heartbeat, in which a hung broker is found out.
{view} node_silence AS
SELECT c.id, c.has_run, c.last_heard, coalesce(g.counts_from, c.last_heard) AS counts_from,
    CASE WHEN coalesce((SELECT heard FROM watcher), {now}) - coalesce(g.counts_from, c.last_heard)
        > CASE WHEN c.has_run = 0 THEN 3600
            WHEN h.heartbeat_interval < 10 THEN h.heartbeat_interval + 15
            ELSE 2.5 * coalesce(h.heartbeat_interval, 900) END
        THEN 1 ELSE 0 END AS overdue
FROM node_contact c
LEFT JOIN heartbeat h ON h.node = c.id
LEFT JOIN grace g ON g.node = c.id AND g.last_heard = c.last_heard;

{view} nodes AS
SELECT n.name AS node,
    CASE WHEN n.revoked IS NOT NULL THEN 'revoked'
        WHEN n.retired IS NOT NULL THEN 'retired'
        WHEN s.has_run = 0 THEN 'enrolled'
        WHEN s.overdue = 1 THEN 'silent'
        ELSE 'active' END AS state,
    n.last_seen, n.kem, n.signature, h.backlog, h.backlog_age, h.backlog_growth, h.quarantined,
    h.lost, h.source_errors, h.version, n.device, h.bytes_sent, h.disk_free, h.temperature,
    h.throttled, h.clock_offset, h.clock_synced, n.enrolled, n.revoked,
    n.label, n.district AS node_district, n.retired AS retired_at, h.time AS last_heartbeat,
    n.refusal, n.refused_at, t.state AS settings, t.error AS settings_error,
    u.version AS update_version, u.state AS update_state, u.reason AS update_reason
FROM node n
JOIN node_silence s ON s.id = n.id
LEFT JOIN heartbeat h ON h.node = n.id
LEFT JOIN node_settings t ON t.node = n.id
LEFT JOIN node_update u ON u.node = n.id;

-- `measured` is the newest reading's time, leaving out those over five minutes in the future.
--
-- `cadence` is the usual wait between readings. Each of the last 12 hours that have readings gives
-- one wait: the mean between its readings or, after an empty hour, the whole time since the last.
-- The oldest gives the longest wait that its readings leave room for. The cadence is their median,
-- which a past outage does not move.
{view} series_pace AS
SELECT s.id,
    coalesce(
        (SELECT CASE WHEN h.last_time <= {whole_now} + 300 THEN h.last_time END FROM hourly h
            WHERE h.series_id = s.id AND h.hour <= {whole_now} + 300 ORDER BY h.hour DESC LIMIT 1),
        (SELECT r.time FROM reading r WHERE r.state = 1 AND r.series_id = s.id
            AND r.time <= {whole_now} + 300 ORDER BY r.time DESC LIMIT 1)) AS measured,
    (SELECT wait FROM (
        SELECT wait, row_number() OVER sorted AS place, count(*) OVER sorted AS known FROM (
            SELECT CASE
                WHEN lag(hour) OVER w IS NULL THEN (last_time - hour) / nullif(readings - 1, 0)
                WHEN lag(hour) OVER w < hour - 3600 THEN last_time - lag(last_time) OVER w
                ELSE (last_time - lag(last_time) OVER w) / readings END AS wait
            FROM (SELECT h.hour, h.last_time, h.readings FROM hourly h
                WHERE h.series_id = s.id AND h.hour <= {whole_now}
                ORDER BY h.hour DESC LIMIT 12) recent
            WINDOW w AS (ORDER BY hour)) waits
        WHERE wait IS NOT NULL
        WINDOW sorted AS (ORDER BY wait ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
    ) ranked WHERE place = (known + 1) / 2) AS cadence
FROM series_info s;

-- A series is silent after three times its usual wait. It always gets 15 minutes, which polling,
-- batching and the link may take. The CASE names `cadence` once, since each mention works it out.
-- The `+ 0` keeps SQLite from going through the readings that all series have at that time.
{view} series_status AS
SELECT s.id AS series_id,
    CASE WHEN n.revoked IS NOT NULL THEN 'revoked'
        WHEN s.retired = 1 OR s.line_rank > 0 THEN 'retired'
        WHEN p.measured IS NULL THEN CASE WHEN EXISTS (
            SELECT 1 FROM reading r WHERE r.state = 1 AND r.series_id = s.id)
            THEN 'misdated' ELSE 'empty' END
        ELSE CASE (SELECT coalesce(max(heard), {now}) FROM watcher) - p.measured > 3 * p.cadence
            WHEN FALSE THEN 'active'
            WHEN TRUE THEN CASE
                WHEN (SELECT coalesce(max(heard), {now}) FROM watcher) - p.measured > 900
                THEN 'silent' ELSE 'active' END
            ELSE 'new' END
        END AS series_state,
    p.measured,
    (SELECT {value} FROM reading r
        WHERE r.state = 1 AND r.series_id = s.id AND r.time = p.measured
        ORDER BY r.id + 0 DESC LIMIT 1) AS latest,
    p.cadence
FROM series_info s
JOIN series_pace p ON p.id = s.id
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node;

-- A stopped server can store nothing, so the second half tells of that.
{view} troubles AS
SELECT t.id, CASE WHEN t.series_id IS NOT NULL THEN 'series'
        WHEN t.node IS NOT NULL THEN 'node' ELSE 'server' END AS about,
    t.kind, t.subject, t.node, n.label AS node_label, t.series_id, o.name AS source, s.series,
    coalesce(s.label, s.name) AS name, t.cause, t.since, t.alarm, t.reading, t.measured, t.value,
    t.ended, t.outcome,
    CASE WHEN EXISTS (SELECT 1 FROM mute_target g JOIN mute m ON m.id = g.mute
        WHERE g.node = t.node AND g.series_id IN (0, t.series_id) AND m.until > {now})
        THEN 1 ELSE 0 END AS muted
FROM trouble t
LEFT JOIN node n ON n.name = t.node
LEFT JOIN series_info s ON s.id = t.series_id
LEFT JOIN source o ON o.id = s.source
UNION ALL
SELECT 0, 'server', 'stopped', '', NULL, NULL, NULL, NULL, NULL, NULL,
    'It is not running, or cannot write to its database, so no node is heard.', looked,
    CASE WHEN {now} - looked > 60 THEN 1 ELSE 0 END, NULL, NULL, NULL, NULL, NULL, 0
FROM watcher WHERE running = 0 OR {now} - looked > 60;
