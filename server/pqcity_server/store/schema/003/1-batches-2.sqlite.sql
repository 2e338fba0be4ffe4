-- SQLite cannot drop a column of a unique key, so the table is made again. The pragma keeps the
-- views from following the old one to its new name.
PRAGMA legacy_alter_table = ON;
ALTER TABLE batch RENAME TO earlier_batch;
PRAGMA legacy_alter_table = OFF;

CREATE TABLE batch (
    id {serial},
    node BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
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
    checkpoint BIGINT  -- the record of the checkpoint that covers it, unless `cover` gives that
);
UPDATE sqlite_sequence SET name = 'batch' WHERE name = 'earlier_batch';
INSERT INTO batch
SELECT id, node, epoch, sequence, records, source, seed, time, elapsed, tag, profile, readings,
    payload_bytes, wire_bytes, checkpoint
FROM earlier_batch ORDER BY id;
DROP TABLE earlier_batch;
