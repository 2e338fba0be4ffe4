-- What nodes sent

CREATE TABLE source (id {serial}, node BIGINT NOT NULL, name TEXT NOT NULL, UNIQUE (node, name));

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

CREATE TABLE batch (
    id {serial},
    node BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    merkle_root {blob} NOT NULL,
    records INTEGER NOT NULL,
    source BIGINT NOT NULL,
    seed {blob} NOT NULL,
    time {real} NOT NULL,  -- of receipt
    elapsed BIGINT NOT NULL,  -- the same in the server's counted time, by which it ages
    tag {blob} NOT NULL,  -- shows that ingest accepted it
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
    checkpoint BIGINT,  -- the record of the checkpoint that covers it
    UNIQUE (node, epoch, sequence, merkle_root)
);
CREATE INDEX batch_by_time ON batch (time);

CREATE TABLE seal (  -- what proves a batch that came as a message
    batch {key},
    header {blob} NOT NULL,
    inner_hash {blob} NOT NULL,
    signature {blob} NOT NULL
);

CREATE TABLE checkpoint (  -- a chained one
    id {key},  -- of its record
    node BIGINT NOT NULL,
    link {blob} NOT NULL,  -- by which the next one names it
    lacked {blob},  -- a tag, if the store lacked one of its batches or the checkpoint before it
    members {blob}  -- the id of each batch that it covers, once they are known
);
CREATE INDEX checkpoint_by_link ON checkpoint (node, link);

-- A record's id is its batch's id times 65536, plus its position in the batch. Every record of
-- a batch is in `reading` or in `record`, so that the Merkle root can be computed again.

CREATE TABLE reading (
    id {key},
    source BIGINT NOT NULL,
    series_id BIGINT NOT NULL,
    state INTEGER NOT NULL DEFAULT 1,  -- 1 current, 0 superseded, 2 a repeat of another version
    key TEXT NOT NULL,
    time {real},
    value {real},
    zoneless INTEGER NOT NULL,
    -- its JSON, as `pqcity_core.shapes` splits it
    shape BIGINT NOT NULL,  -- 0 if it has one of its own
    time_text TEXT,
    result_text TEXT NOT NULL,
    result_time_text TEXT NOT NULL,
    own_shape TEXT NOT NULL
);
CREATE UNIQUE INDEX current_version ON reading (source, key, series_id) WHERE state = 1;
CREATE INDEX other_versions ON reading (source, key, series_id) WHERE state != 1;
CREATE INDEX reading_by_series ON reading (series_id, time, value) WHERE state = 1;
CREATE INDEX reading_by_time ON reading (time) WHERE state = 1;

CREATE TABLE shape (
    id {serial},
    source BIGINT NOT NULL,
    digest {blob} NOT NULL,
    last_batch BIGINT NOT NULL,  -- no later batch uses it
    text TEXT NOT NULL,
    UNIQUE (source, digest)
);

CREATE TABLE record (  -- all that is not a reading, and readings that are not text
    id {key}, kind INTEGER NOT NULL, series TEXT NOT NULL, body {blob} NOT NULL
);

CREATE TABLE correction (reading {key}, replaced BIGINT NOT NULL, time {real} NOT NULL);
CREATE INDEX correction_by_time ON correction (time);

-- What retention has removed

CREATE TABLE expired (
    node BIGINT NOT NULL,
    -- A batch's Merkle root, a checkpoint's link, or the identity of a reading whose other
    -- versions remain.
    digest {blob} NOT NULL,
    epoch BIGINT NOT NULL,  -- with sequence, the rank of such a reading; else 0
    sequence BIGINT NOT NULL,
    tag {blob} NOT NULL,  -- shows that retention wrote this row
    PRIMARY KEY (node, digest)
) {clustered};

CREATE TABLE expired_keys (  -- the readings that `hourly` still counts, four bytes for each
    series_id BIGINT NOT NULL,
    hour BIGINT NOT NULL,
    hashes {blob} NOT NULL,
    PRIMARY KEY (series_id, hour)
);
