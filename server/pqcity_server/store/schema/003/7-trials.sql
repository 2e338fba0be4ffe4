-- Trials. Their messages are no batches: they hold no reading, and nothing proves them.

CREATE TABLE trial (
    id {serial},
    token {blob} NOT NULL UNIQUE,  -- its id on the wire
    time {real} NOT NULL,
    elapsed BIGINT NOT NULL,  -- the same in the server's counted time, by which it ages
    messages INTEGER NOT NULL,  -- for each node and pair
    payload_bytes INTEGER NOT NULL,
    swap TEXT  -- the two pairs and the device, if it follows a swap
);
CREATE INDEX trial_by_swap ON trial (swap, time);

CREATE TABLE trial_part (  -- one pair on one node
    trial BIGINT NOT NULL,
    node BIGINT NOT NULL,
    place INTEGER NOT NULL,  -- of the pair in the trial
    kem TEXT NOT NULL,
    signature TEXT NOT NULL,
    received INTEGER NOT NULL DEFAULT 0,
    due {real},  -- by when more must come; NULL once the part has ended
    cause TEXT,  -- why it ended early
    told {real} NOT NULL DEFAULT 0,  -- when the node was last asked to sync for it
    key_id {blob},
    sync {blob},  -- the trial sync that declared the key, and holds it
    endorsement {blob},
    PRIMARY KEY (trial, node, place)
);
CREATE INDEX open_trial_part ON trial_part (node) WHERE due IS NOT NULL;
CREATE INDEX trial_part_by_key ON trial_part (node, key_id);

CREATE TABLE trial_message (
    trial BIGINT NOT NULL,
    node BIGINT NOT NULL,
    place INTEGER NOT NULL,
    number INTEGER NOT NULL,
    time {real} NOT NULL,
    profile BIGINT NOT NULL,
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
    PRIMARY KEY (trial, node, place, number)
);
CREATE INDEX trial_message_by_node ON trial_message (node, time);

-- From a node's last sync: the bytes that its cap leaves, and NULL if its release runs no trials.
ALTER TABLE node ADD COLUMN trial_bytes BIGINT;

CREATE TABLE node_pair (  -- what a card last used while it held the settings that it should
    node {key}, identity {blob} NOT NULL, kem TEXT NOT NULL, signature TEXT NOT NULL
);

CREATE TABLE algorithm (  -- from the catalogue, for the panels
    name TEXT PRIMARY KEY, output_bytes INTEGER NOT NULL  -- of a capsule or a signature, at most
);

{view} timings AS
SELECT b.time, n.name AS node, p.device, p.server_device, p.kem, p.signature, p.cipher, p.mode,
    p.transport, b.readings, b.payload_bytes, b.wire_bytes,
    encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns,
    server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns,
    p.node_kem_backend, p.node_signature_backend, p.node_cipher_backend,
    p.server_kem_backend, p.server_signature_backend, p.server_cipher_backend
FROM batch b
JOIN node n ON n.id = b.node
JOIN profile p ON p.id = b.profile
LEFT JOIN batch_steps t ON t.batch = b.id
UNION ALL
SELECT m.time, n.name, p.device, p.server_device, p.kem, p.signature, p.cipher, p.mode,
    p.transport, 0, m.payload_bytes, m.wire_bytes,
    encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns,
    server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns,
    p.node_kem_backend, p.node_signature_backend, p.node_cipher_backend,
    p.server_kem_backend, p.server_signature_backend, p.server_cipher_backend
FROM trial_message m
JOIN node n ON n.id = m.node
JOIN profile p ON p.id = m.profile;
