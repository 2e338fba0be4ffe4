-- Roll-outs. The releases themselves are files in the server's folder.

CREATE TABLE update_report (  -- what each node last said of its version; none from an old node
    node {key},
    identity {blob} NOT NULL,  -- of the card that said it
    report {blob} NOT NULL  -- as on the wire
);

CREATE TABLE node_update (  -- each node's place in the roll-out of the version that it should run
    node {key},
    version TEXT,
    state TEXT,
    reason TEXT,
    offered {blob},  -- the release's id, from when the node is given its turn
    attempt BIGINT NOT NULL,
    turns BIGINT NOT NULL,  -- that it has been given; nodes with fewer go first
    had_errors INTEGER NOT NULL,  -- whether a source failed before its turn
    checkup INTEGER NOT NULL  -- 1 once it is asked to sync after its soak, and 2 once it has
);

CREATE TABLE rollout_stop (  -- until the operator lifts it
    version TEXT PRIMARY KEY, node TEXT NOT NULL, reason TEXT NOT NULL
);
