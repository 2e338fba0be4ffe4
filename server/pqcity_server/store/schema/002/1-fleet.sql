-- This folder is the whole schema of version 2.
-- `recovery/upgrade.py` copies a store of version 1 into it.
-- Tables are private and views are public. Times are epoch seconds. Nothing here is secret.

CREATE TABLE setting (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE task (  -- how the last audit, backup and the like went
    name TEXT PRIMARY KEY, time {real} NOT NULL, ok INTEGER NOT NULL, detail TEXT NOT NULL
);

CREATE TABLE store_size (  -- once an hour for a week, which shows when the disk will be full
    hour {key}, time {real} NOT NULL, bytes BIGINT NOT NULL
);

-- The fleet. Who may speak is decided by the ledger in keys/, which these tables only mirror.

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
    device TEXT NOT NULL DEFAULT '',
    protocol INTEGER NOT NULL DEFAULT 1,
    -- the highest epoch that a run has shown it received, that run, and the run before it
    live_epoch BIGINT NOT NULL DEFAULT 0,
    live_run {blob},
    earlier_run {blob},
    -- the latest batch that retention has removed
    expired_epoch BIGINT NOT NULL DEFAULT 0,
    expired_sequence BIGINT NOT NULL DEFAULT 0,
    checkpoint_request INTEGER NOT NULL DEFAULT 0,  -- 1 once it is made, 2 once it is sent
    refusal TEXT,  -- why its last sync was refused, and NULL once one is granted
    refused_at {real},
    active_since {real},  -- when it first spoke after its last silence
    -- from server.toml
    label TEXT,
    district TEXT,
    retired {real}
);
CREATE INDEX new_checkpoint_request ON node (id) WHERE checkpoint_request = 1;

CREATE TABLE node_settings (  -- how each node took the settings that server.toml gives it
    node {key},
    state TEXT NOT NULL,  -- applied, pending or refused
    error TEXT,
    since {real} NOT NULL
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

CREATE TABLE server_key (
    id {blob} PRIMARY KEY,
    kind TEXT NOT NULL,  -- root or kem
    algorithm TEXT NOT NULL,
    created {real} NOT NULL,
    retired {real},
    erased {real}
);

CREATE TABLE channel (  -- the frames that a channel's later frames depend on, still sealed
    node BIGINT NOT NULL,
    id {blob} NOT NULL,
    counter INTEGER NOT NULL,  -- -1 for the message that opened it
    epoch BIGINT NOT NULL,
    kem_key {blob} NOT NULL,
    last_sign INTEGER NOT NULL DEFAULT -1,  -- the counter of its last sign of life
    frame {blob} NOT NULL,
    PRIMARY KEY (node, id, counter)
);
CREATE INDEX channel_by_id ON channel (id, counter);
