-- A batch's Merkle root is stored once, apart from its row. A checkpoint needs the root of each of
-- its members, so it then proves the others even if one of those rows is lost.
CREATE TABLE batch_root (batch {key}, merkle_root {blob} NOT NULL);
INSERT INTO batch_root SELECT id, merkle_root FROM batch ORDER BY id;

-- While this is set, `members` is in the short form of `store/members.py`, and needs the roots
-- from this batch on.
ALTER TABLE checkpoint ADD COLUMN first_batch BIGINT;
CREATE INDEX checkpoint_by_first_batch ON checkpoint (first_batch) WHERE first_batch IS NOT NULL;

CREATE TABLE cover (  -- a checkpoint covers these batches; no two ranges overlap
    node BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    last_sequence BIGINT NOT NULL,
    first_sequence BIGINT NOT NULL,
    last_batch BIGINT NOT NULL,  -- a batch that took one of these places later is not covered
    checkpoint BIGINT NOT NULL,
    PRIMARY KEY (node, epoch, last_sequence)
) {clustered};
CREATE INDEX cover_by_batch ON cover (last_batch);

CREATE TABLE batch_steps (  -- of a batch whose frame was timed
    batch {key},
    encapsulate_ns BIGINT,
    encrypt_ns BIGINT,
    node_hash_ns BIGINT,
    sign_ns BIGINT,
    server_hash_ns BIGINT,
    verify_ns BIGINT,
    decapsulate_ns BIGINT,
    decrypt_ns BIGINT
);
INSERT INTO batch_steps
SELECT id, encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns,
    server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns
FROM batch WHERE coalesce(encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns,
    server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns) IS NOT NULL ORDER BY id;

CREATE TABLE arrival (  -- finds batches by their time of receipt
    minute BIGINT NOT NULL,  -- the time at which it starts
    worker BIGINT NOT NULL,  -- so that none waits for another's row
    first_batch BIGINT NOT NULL,
    last_batch BIGINT NOT NULL,
    PRIMARY KEY (minute, worker)
) {clustered};
INSERT INTO arrival
SELECT CAST({floor}(time / 60) AS BIGINT) * 60, 0, min(id), max(id) FROM batch GROUP BY 1;

{view} timings AS
SELECT b.time, n.name AS node, p.device, p.server_device, p.kem, p.signature, p.cipher, p.mode,
    p.transport, b.readings, b.payload_bytes, b.wire_bytes,
    t.encapsulate_ns, t.encrypt_ns, t.node_hash_ns, t.sign_ns,
    t.server_hash_ns, t.verify_ns, t.decapsulate_ns, t.decrypt_ns,
    p.node_kem_backend, p.node_signature_backend, p.node_cipher_backend,
    p.server_kem_backend, p.server_signature_backend, p.server_cipher_backend
FROM batch b
JOIN node n ON n.id = b.node
JOIN profile p ON p.id = b.profile
LEFT JOIN batch_steps t ON t.batch = b.id;

DROP INDEX IF EXISTS batch_by_time;
