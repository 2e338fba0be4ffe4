-- Tables are private and views are public. Times are epoch seconds. Nothing here is secret.

CREATE TABLE setting (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The registry

CREATE TABLE node (
    id {serial},
    name TEXT NOT NULL UNIQUE,
    identity {blob} NOT NULL,  -- the id of its current identity key
    enrolled {real} NOT NULL,
    revoked {real},
    last_seen {real},
    -- from the last sync
    epoch BIGINT NOT NULL DEFAULT 0,
    run {blob},
    terms {blob},  -- a digest, which shows when the node should sync again
    kem TEXT,
    signature TEXT,
    device TEXT NOT NULL DEFAULT ''
);

CREATE TABLE identity (
    node BIGINT NOT NULL,
    id {blob} NOT NULL,
    certificate {blob} NOT NULL,
    created {real} NOT NULL,
    PRIMARY KEY (node, id)
);

CREATE TABLE signing_key (
    node BIGINT NOT NULL,
    id {blob} NOT NULL,
    identity {blob} NOT NULL,
    algorithm TEXT NOT NULL,
    created {real} NOT NULL,
    sync {blob} NOT NULL,  -- the one that declared the key, and holds it
    endorsement {blob} NOT NULL,  -- the identity's signature on that sync
    PRIMARY KEY (node, id)
);

-- Kept for good: were any forgotten, recorded syncs could be replayed in a ring.
CREATE TABLE sync_nonce (
    node BIGINT NOT NULL, nonce {blob} NOT NULL, PRIMARY KEY (node, nonce)
) {clustered};

CREATE TABLE invite (
    id {blob} PRIMARY KEY,  -- a hash of the token's secret
    name TEXT NOT NULL,
    expires {real} NOT NULL,
    used_by {blob}  -- an identity key's id
);
CREATE INDEX invite_by_name ON invite (name);

CREATE TABLE server_key (
    id {blob} PRIMARY KEY,
    kind TEXT NOT NULL,  -- root or kem
    algorithm TEXT NOT NULL,
    created {real} NOT NULL,
    retired {real},
    erased {real}
);
CREATE UNIQUE INDEX current_key ON server_key (kind, algorithm) WHERE retired IS NULL;

CREATE TABLE channel (
    node BIGINT NOT NULL,
    id {blob} NOT NULL,
    opened {real} NOT NULL,  -- when its opener's epoch was granted, which no replay changes
    opener {blob} NOT NULL,  -- the frame as it came, still sealed
    PRIMARY KEY (node, id)
);
CREATE INDEX channel_by_id ON channel (id);
CREATE INDEX channel_by_age ON channel (opened);

-- What nodes sent

CREATE TABLE source (id {serial}, node BIGINT NOT NULL, name TEXT NOT NULL, UNIQUE (node, name));

CREATE TABLE stream (  -- a series
    id {serial},
    source BIGINT NOT NULL,
    series TEXT NOT NULL,
    label TEXT,  -- this and the district come from server.toml
    district TEXT,
    epoch BIGINT NOT NULL DEFAULT -1,  -- with sequence, of the batch that gave the rest
    sequence BIGINT NOT NULL DEFAULT -1,
    name TEXT,
    property TEXT,
    unit TEXT,
    latitude {real},
    longitude {real},
    UNIQUE (source, series)
);

CREATE TABLE profile (
    id {serial},
    device TEXT NOT NULL,
    server_device TEXT NOT NULL,
    transport TEXT NOT NULL,
    mode TEXT NOT NULL,
    kem TEXT NOT NULL,
    signature TEXT NOT NULL,
    cipher TEXT NOT NULL,
    node_kem_backend TEXT NOT NULL,
    node_signature_backend TEXT NOT NULL,
    node_cipher_backend TEXT NOT NULL,
    server_kem_backend TEXT NOT NULL,
    server_signature_backend TEXT NOT NULL,
    server_cipher_backend TEXT NOT NULL,
    UNIQUE (
        device, server_device, transport, mode, kem, signature, cipher,
        node_kem_backend, node_signature_backend, node_cipher_backend,
        server_kem_backend, server_signature_backend, server_cipher_backend
    )
);

CREATE TABLE frame (  -- one for each batch
    id {serial},
    node BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    root {blob} NOT NULL,
    records INTEGER NOT NULL,
    source BIGINT NOT NULL,
    seed {blob} NOT NULL,
    time {real} NOT NULL,
    profile BIGINT NOT NULL,
    readings INTEGER NOT NULL,
    payload_bytes INTEGER NOT NULL,
    wire_bytes INTEGER NOT NULL,
    encapsulate_ns BIGINT,
    encrypt_ns BIGINT,
    node_hash_ns BIGINT,
    sign_ns BIGINT,
    server_hash_ns BIGINT,
    verify_ns BIGINT,
    decapsulate_ns BIGINT,
    decrypt_ns BIGINT,
    checkpoint BIGINT,  -- the record that lists this batch, if it came on a channel
    UNIQUE (node, epoch, sequence, root)
);
CREATE INDEX frame_by_time ON frame (time);

CREATE TABLE pruned (  -- batches that retention has removed, which still count as stored
    node BIGINT NOT NULL, root {blob} NOT NULL, PRIMARY KEY (node, root)
) {clustered};

CREATE TABLE seal (  -- what proves a batch that came as a message
    frame {key},
    header {blob} NOT NULL,
    inner_hash {blob} NOT NULL,
    signature {blob} NOT NULL
);

-- A record's id is its frame's id times 65536, plus its position in the batch. Every record of
-- a batch is in one of these two tables, so that its root can be computed again.

CREATE TABLE reading (
    id {key},
    source BIGINT NOT NULL,
    stream BIGINT NOT NULL,
    standing INTEGER NOT NULL,  -- 1 for the current version
    key TEXT NOT NULL,
    time {real},
    value {real},
    zoneless INTEGER NOT NULL,
    json TEXT NOT NULL
);
CREATE UNIQUE INDEX standing_version ON reading (source, key, stream) WHERE standing = 1;
CREATE INDEX reading_by_time ON reading (time, stream, value) WHERE standing = 1;

CREATE TABLE record (  -- all that is not a reading, and readings that are not text
    id {key}, kind INTEGER NOT NULL, series TEXT NOT NULL, body {blob} NOT NULL
);

CREATE TABLE correction (reading {key}, replaced BIGINT NOT NULL, time {real} NOT NULL);
CREATE INDEX correction_by_time ON correction (time);

CREATE TABLE heartbeat (  -- each node's latest
    node {key},
    epoch BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    time {real} NOT NULL,
    version TEXT NOT NULL,
    heartbeat_interval {real},
    backlog BIGINT NOT NULL,
    backlog_age {real},
    quarantined BIGINT NOT NULL,
    lost BIGINT NOT NULL,
    bytes_sent BIGINT NOT NULL,
    source_errors TEXT,
    disk_free BIGINT,
    temperature {real},
    throttled BIGINT,
    clock_offset {real},
    clock_synced INTEGER,
    backlog_growth BIGINT NOT NULL  -- since the heartbeat before
);

-- Roll-ups, kept at ingest and spared by retention. An hour is the time at which it starts.

CREATE TABLE hourly (  -- of current versions, by the readings' own times
    hour BIGINT NOT NULL,
    stream BIGINT NOT NULL,
    readings BIGINT NOT NULL,
    numbers BIGINT NOT NULL,  -- how many values the next three cover
    total {real} NOT NULL,
    low {real},
    high {real},
    last_time {real},
    PRIMARY KEY (hour, stream)
) {clustered};
CREATE INDEX hourly_by_stream ON hourly (stream, hour);

CREATE TABLE traffic (
    hour BIGINT NOT NULL,
    node BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    frames BIGINT NOT NULL,
    readings BIGINT NOT NULL,
    payload_bytes BIGINT NOT NULL,
    wire_bytes BIGINT NOT NULL,
    PRIMARY KEY (hour, node, profile)
) {clustered};

CREATE TABLE step_time (  -- a histogram
    hour BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    step INTEGER NOT NULL,  -- 0 to 7, in the order of frame's columns
    ns BIGINT NOT NULL,  -- the middle of a bucket, within 6.25% of all that is in it
    frames BIGINT NOT NULL,
    PRIMARY KEY (hour, profile, step, ns)
) {clustered};

CREATE TABLE step_day (  -- the same by UTC day, for long ranges
    day BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    step INTEGER NOT NULL,
    ns BIGINT NOT NULL,
    frames BIGINT NOT NULL,
    PRIMARY KEY (day, profile, step, ns)
) {clustered};

CREATE TABLE refusal (
    hour BIGINT NOT NULL,
    node TEXT NOT NULL,
    reason TEXT NOT NULL,
    suspicious INTEGER NOT NULL,
    time {real} NOT NULL,  -- of the latest
    count BIGINT NOT NULL,
    PRIMARY KEY (hour, node, reason)
) {clustered};

-- The public views

CREATE VIEW versions AS
SELECT r.id, n.name AS node, o.name AS source, s.series, r.key AS observation_id, r.time, r.value,
    r.json, f.time AS received, r.zoneless, r.standing,
    CASE WHEN f.checkpoint IS NOT NULL OR EXISTS (SELECT 1 FROM seal WHERE seal.frame = f.id)
        THEN 1 ELSE 0 END AS proved
FROM reading r
JOIN stream s ON s.id = r.stream
JOIN source o ON o.id = r.source
JOIN node n ON n.id = o.node
JOIN frame f ON f.id = r.id / 65536;

CREATE VIEW readings AS
SELECT id, node, source, series, observation_id, time, value, json, received, zoneless, proved
FROM versions WHERE standing = 1;

-- last_time passes over hours that have not begun, so a reading dated 2099 hides no silence.
CREATE VIEW series AS
SELECT s.id, n.name AS node, o.name AS source, s.series, coalesce(s.label, s.name) AS name,
    s.property, s.unit, s.latitude, s.longitude, s.district,
    (SELECT h.last_time FROM hourly h WHERE h.stream = s.id AND h.hour <= {now}
        ORDER BY h.hour DESC LIMIT 1) AS last_time
FROM stream s
JOIN source o ON o.id = s.source
JOIN node n ON n.id = o.node;

CREATE VIEW timings AS
SELECT f.time, n.name AS node, p.device, p.server_device, p.kem, p.signature, p.cipher, p.mode,
    p.transport, f.readings, f.payload_bytes, f.wire_bytes,
    f.encapsulate_ns, f.encrypt_ns, f.node_hash_ns, f.sign_ns,
    f.server_hash_ns, f.verify_ns, f.decapsulate_ns, f.decrypt_ns,
    p.node_kem_backend, p.node_signature_backend, p.node_cipher_backend,
    p.server_kem_backend, p.server_signature_backend, p.server_cipher_backend
FROM frame f
JOIN node n ON n.id = f.node
JOIN profile p ON p.id = f.profile;

CREATE VIEW refusals AS SELECT time, node, reason, suspicious, count FROM refusal;

-- A node is silent once it has missed two heartbeats and a half.
CREATE VIEW nodes AS
SELECT n.name AS node,
    CASE WHEN n.revoked IS NOT NULL THEN 'revoked'
        WHEN n.last_seen IS NULL THEN 'enrolled'
        WHEN {now} - n.last_seen > 2.5 * coalesce(h.heartbeat_interval, 900) THEN 'silent'
        ELSE 'active' END AS state,
    n.last_seen, n.kem, n.signature, h.backlog, h.backlog_age, h.backlog_growth, h.quarantined,
    h.lost, h.source_errors, h.version, n.device, h.bytes_sent, h.disk_free, h.temperature,
    h.throttled, h.clock_offset, h.clock_synced, n.enrolled, n.revoked
FROM node n
LEFT JOIN heartbeat h ON h.node = n.id;
