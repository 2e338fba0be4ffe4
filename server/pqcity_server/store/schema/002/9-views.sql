{view} reading_text AS
SELECT r.*, CASE WHEN time_text IS NULL THEN own_shape ELSE
    replace(replace(replace(replace(
        coalesce((SELECT text FROM shape WHERE shape.id = r.shape), own_shape),
        {char}(2), '"phenomenonTime":"' || time_text || '"'),
        {char}(4), '"resultTime":"' || result_time_text || '"'),
        {char}(3), '"result":' || result_text),
        {char}(1), key) END AS json
FROM reading r;

{view} every_version AS
SELECT r.id, n.name AS node, o.name AS source, s.series, r.key AS observation_id, r.time,
    nullif(r.value, s.no_data) AS value, r.json, b.time AS received, r.zoneless, r.state,
    CASE WHEN b.checkpoint IS NOT NULL OR EXISTS (SELECT 1 FROM seal WHERE seal.batch = b.id)
        THEN 1 ELSE 0 END AS proved
FROM reading_text r
JOIN series_info s ON s.id = r.series_id AND s.source = r.source
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node
JOIN batch b ON b.id = r.id / 65536;

-- The public views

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
    s.property, s.unit, s.latitude, s.longitude, s.district,
    (SELECT h.last_time FROM hourly h WHERE h.series_id = s.id AND h.hour <= {now}
        ORDER BY h.hour DESC LIMIT 1) AS last_time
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
        WHEN n.last_seen IS NULL THEN 'enrolled'
        WHEN abs({now} - n.last_seen) > 2.5 * coalesce(h.heartbeat_interval, 900) THEN 'silent'
        ELSE 'active' END AS state,
    n.last_seen, n.kem, n.signature, h.backlog, h.backlog_age, h.backlog_growth, h.quarantined,
    h.lost, h.source_errors, h.version, n.device, h.bytes_sent, h.disk_free, h.temperature,
    h.throttled, h.clock_offset, h.clock_synced, n.enrolled, n.revoked
FROM node n
LEFT JOIN heartbeat h ON h.node = n.id;
