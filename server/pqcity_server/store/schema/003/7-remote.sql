-- Moves and examinations.

-- An address here is a URL and the broker's host and port, as `ServerConfig.address` words them.
CREATE TABLE node_address (
    node {key},
    enrolled_at TEXT NOT NULL,  -- the server's address when the card enrolled
    knows TEXT NOT NULL,  -- the address that it last said it uses
    -- From its last sync, of the announcement that it holds. NULL until a sync, and -1 in `serial`
    -- if its release follows no move.
    serial BIGINT,
    announcement {blob},
    progress TEXT
);

CREATE TABLE examination (  -- until the command has read it, or for a day
    node BIGINT NOT NULL,
    id {blob} NOT NULL,
    subject TEXT NOT NULL,
    lines INTEGER NOT NULL,
    elapsed BIGINT NOT NULL,  -- the server's counted time at the request, and then at the answer
    told {real} NOT NULL DEFAULT 0,  -- when the node was last asked to sync for it
    answer {blob},  -- sealed under a key from the server's folder
    PRIMARY KEY (node, subject)
);

-- The cause of the node's latest loss.
ALTER TABLE heartbeat ADD COLUMN loss TEXT;
