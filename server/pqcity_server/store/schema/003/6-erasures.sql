CREATE TABLE barred (  -- readings that arrived after an erasure that covers them, and were not stored
    node BIGINT NOT NULL,
    hour BIGINT NOT NULL,  -- of their arrival
    readings BIGINT NOT NULL,
    PRIMARY KEY (node, hour)
) {clustered};
