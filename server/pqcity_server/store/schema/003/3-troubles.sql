-- What is wrong, and what was

CREATE TABLE report (  -- troubles of the server that only one of its parts can see
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    cause TEXT NOT NULL,
    since {real} NOT NULL,
    until {real},  -- NULL if it lasts until its part withdraws it
    PRIMARY KEY (kind, subject)
);

CREATE TABLE trouble (  -- only the watcher writes here
    id {serial},
    kind TEXT NOT NULL,
    subject TEXT NOT NULL DEFAULT '',  -- tells several of a kind apart
    node TEXT,  -- NULL for the server's own
    series_id BIGINT,
    cause TEXT NOT NULL,  -- as it last stood, and without the series' name
    since {real} NOT NULL,
    alarm INTEGER NOT NULL DEFAULT 0,  -- 1 once it is worth a notice
    -- the last reading that was beyond the limit
    reading BIGINT,
    measured {real},
    value {real},
    ended {real},
    outcome TEXT,  -- NULL if it only ceased to matter, as when its node was retired
    turn BIGINT NOT NULL DEFAULT 0,  -- the watcher's, at its last change
    last_batch BIGINT NOT NULL DEFAULT 0  -- the newest at that change, with which it expires
);
CREATE INDEX open_troubles ON trouble (kind, node) WHERE ended IS NULL;
CREATE INDEX past_troubles ON trouble (last_batch) WHERE ended IS NOT NULL;
CREATE INDEX trouble_by_node ON trouble (node, ended);
CREATE INDEX trouble_by_end ON trouble (ended) WHERE ended IS NOT NULL;
CREATE INDEX trouble_by_turn ON trouble (turn);

CREATE TABLE watcher (  -- one row, once the server has run
    id {key},
    running INTEGER NOT NULL,  -- 0 after an orderly stop
    looked {real} NOT NULL,  -- when it last showed that it runs
    heard {real} NOT NULL,  -- when it last found the server able to hear nodes
    hearing_since {real} NOT NULL,  -- the end of the last outage
    position BIGINT NOT NULL,  -- readings up to this id have been held to their limits
    turn BIGINT NOT NULL DEFAULT 0  -- rises with each change of a trouble
);

CREATE TABLE grace (  -- takes the server's own outages out of a node's silence
    node {key},
    last_heard {real} NOT NULL,  -- the row holds only while this is still so
    counts_from {real} NOT NULL
);

ALTER TABLE forward ADD COLUMN lack_reported BIGINT NOT NULL DEFAULT 0;
UPDATE forward SET lack_reported = refused + missed;

INSERT INTO watcher (id, running, looked, heard, hearing_since, position)
SELECT 1, 0, heard, heard, 0, (coalesce((SELECT max(id) FROM batch), 0) + 1) * 65536 - 1
FROM (SELECT max(last_seen) AS heard FROM node) latest WHERE heard IS NOT NULL;

-- Schema 2 kept these starts beside the heartbeat. The watcher gives each its cause.
INSERT INTO trouble (kind, node, cause, since)
SELECT began.kind, n.name, 'Its last heartbeat reports this.', began.since FROM (
    SELECT node, errors_since AS since,
        CASE WHEN source_errors LIKE 'node.toml:%' THEN 'node.toml' ELSE 'source' END AS kind
    FROM heartbeat
    UNION ALL SELECT node, backlog_since, 'backlog' FROM heartbeat
    UNION ALL SELECT node, quarantined_since, 'quarantined' FROM heartbeat
    UNION ALL SELECT node, clock_since, 'clock' FROM heartbeat
    UNION ALL SELECT node, disk_since, 'disk' FROM heartbeat) began
JOIN node n ON n.id = began.node
WHERE began.since IS NOT NULL AND n.revoked IS NULL AND n.retired IS NULL;
-- The columns stay empty from here on. SQLite cannot drop them, for a comma in a comment of theirs.
UPDATE heartbeat SET errors_since = NULL, backlog_since = NULL, quarantined_since = NULL,
    clock_since = NULL, disk_since = NULL;
