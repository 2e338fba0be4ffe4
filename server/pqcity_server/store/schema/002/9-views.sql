{view} reading_text AS
SELECT r.*, CASE WHEN time_text IS NULL THEN own_shape ELSE
    replace(replace(replace(replace(
        coalesce((SELECT text FROM shape WHERE shape.id = r.shape), own_shape),
        {char}(2), time_text), {char}(4), result_time_text), {char}(3), result_text),
        {char}(1), key) END AS json
FROM reading r;

-- The source lets an observation's id be looked up. The `+ 0` keeps SQLite from going through all
-- of a source's readings before it knows the series.
{view} every_version AS
SELECT r.id, n.name AS node, o.name AS source, s.series, r.key AS observation_id, r.time,
    nullif(r.value, s.no_data) AS value, r.json, b.time AS received, r.zoneless, r.state,
    CASE WHEN b.checkpoint IS NOT NULL OR EXISTS (SELECT 1 FROM seal WHERE seal.batch = b.id)
        THEN 1 ELSE 0 END AS proved
FROM reading_text r
JOIN series_info s ON s.id = r.series_id AND r.source = s.source + 0
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node
JOIN batch b ON b.id = r.id / 65536;

-- A line is a series together with those that it continues. Its id is that of the latest of them.
-- A reading is left out if a later series of its line has one at the same time.
{view} line_reading AS
SELECT coalesce(s.line, s.id) AS line, r.id, r.series_id, r.key, r.time,
    nullif(r.value, s.no_data) AS value, r.zoneless, r.json
FROM series_info s JOIN reading_text r ON r.series_id = s.id
WHERE r.state = 1 AND (s.line_rank = 0 OR NOT EXISTS (
    SELECT 1 FROM series_info later CROSS JOIN reading twin
    WHERE later.line = s.line AND later.line_rank < s.line_rank
        AND twin.state = 1 AND twin.series_id = later.id AND twin.time = r.time));

-- Where the series of a line overlap in an hour, only the fullest counts. Where one merely takes
-- over from another, the hour has a row for each, so group by line and hour.
{view} line_hourly AS
SELECT coalesce(s.line, s.id) AS line, h.*
FROM series_info s JOIN hourly h ON h.series_id = s.id
WHERE s.line IS NULL OR NOT EXISTS (
    SELECT 1 FROM series_info other CROSS JOIN hourly fuller
    WHERE other.line = s.line AND fuller.series_id = other.id AND fuller.hour = h.hour
        AND (fuller.readings, s.line_rank) > (h.readings, other.line_rank)
        AND (fuller.last_time = h.last_time OR EXISTS (SELECT 1 FROM reading twin
            WHERE twin.state = 1 AND twin.series_id = other.id AND twin.time = h.last_time)));

-- The public views. A new column takes a name that no other view has, or users' joins would
-- become ambiguous.

{view} versions AS
SELECT id, node, source, series, observation_id, time, value, json, received, zoneless,
    state AS standing, proved
FROM every_version WHERE state != 2;

{view} readings AS
SELECT id, node, source, series, observation_id, time, value, json, received, zoneless, proved
FROM every_version WHERE state = 1;

-- last_time ignores hours in the future, so a reading dated 2099 hides no silence.
{view} series AS
SELECT s.id, n.name AS node, o.name AS source, s.series, coalesce(s.label, s.name) AS name,
    coalesce(s.set_property, s.property) AS property, coalesce(s.set_unit, s.unit) AS unit,
    coalesce(s.set_latitude, s.latitude) AS latitude,
    coalesce(s.set_longitude, s.longitude) AS longitude, s.district,
    (SELECT h.last_time FROM hourly h WHERE h.series_id = s.id AND h.hour <= {now}
        ORDER BY h.hour DESC LIMIT 1) AS last_time,
    s.no_data, s.high, s.low, s.retired, coalesce(s.line, s.id) AS line, n.label AS node_label
FROM series_info s
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node;

{view} timings AS
SELECT b.time, n.name AS node, p.device, p.server_device, p.kem, p.signature, p.cipher, p.mode,
    p.transport, b.readings, b.payload_bytes, b.wire_bytes,
    b.encapsulate_ns, b.encrypt_ns, b.node_hash_ns, b.sign_ns,
    b.server_hash_ns, b.verify_ns, b.decapsulate_ns, b.decrypt_ns,
    p.node_kem_backend, p.node_signature_backend, p.node_cipher_backend,
    p.server_kem_backend, p.server_signature_backend, p.server_cipher_backend
FROM batch b
JOIN node n ON n.id = b.node
JOIN profile p ON p.id = b.profile;

{view} refusals AS SELECT time, node, reason, suspicious, count FROM refusal;

-- A node is silent once it has missed two heartbeats and a half. A time in the future came from a
-- wrong clock, and shows no life.
{view} nodes AS
SELECT n.name AS node,
    CASE WHEN n.revoked IS NOT NULL THEN 'revoked'
        WHEN n.retired IS NOT NULL THEN 'retired'
        WHEN n.last_seen IS NULL THEN 'enrolled'
        WHEN abs({now} - n.last_seen) > 2.5 * coalesce(h.heartbeat_interval, 900) THEN 'silent'
        ELSE 'active' END AS state,
    n.last_seen, n.kem, n.signature, h.backlog, h.backlog_age, h.backlog_growth, h.quarantined,
    h.lost, h.source_errors, h.version, n.device, h.bytes_sent, h.disk_free, h.temperature,
    h.throttled, h.clock_offset, h.clock_synced, n.enrolled, n.revoked,
    n.label, n.district AS node_district, n.retired AS retired_at, h.time AS last_heartbeat,
    n.refusal, n.refused_at, t.state AS settings, t.error AS settings_error
FROM node n
LEFT JOIN heartbeat h ON h.node = n.id
LEFT JOIN node_settings t ON t.node = n.id;
