-- What is known of each series, and how each node says that it is

CREATE TABLE series_info (
    id {serial},
    source BIGINT NOT NULL,
    series TEXT NOT NULL,  -- its id at the source
    -- as the node sent them, in the batch with this epoch and sequence
    epoch BIGINT NOT NULL DEFAULT -1,
    sequence BIGINT NOT NULL DEFAULT -1,
    name TEXT,
    property TEXT,
    unit TEXT,
    latitude {real},
    longitude {real},
    sent_no_data {real},
    tag {blob},  -- shows that ingest wrote the name and the unit
    -- from server.toml, which wins in the view `series`
    label TEXT,
    district TEXT,
    set_property TEXT,
    set_unit TEXT,
    set_latitude {real},
    set_longitude {real},
    set_no_data {real},
    high {real},
    low {real},
    retired INTEGER NOT NULL DEFAULT 0,  -- 1 if it is, or its node
    -- worked out from both
    no_data {real},  -- the result that stands for no value
    line BIGINT,  -- the latest of the series that continue each other, or NULL if it stands alone
    line_rank INTEGER NOT NULL DEFAULT 0,  -- 0 for the latest, and higher for each earlier one
    UNIQUE (source, series)
);
CREATE INDEX series_with_no_data ON series_info (source) WHERE no_data IS NOT NULL;
CREATE INDEX series_by_line ON series_info ((coalesce(line, id)));
CREATE INDEX joined_series ON series_info (line, line_rank) WHERE line IS NOT NULL;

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
    source_errors TEXT,  -- on one line, which may be cut short
    disk_free BIGINT,
    temperature {real},
    throttled BIGINT,
    clock_offset {real},
    clock_synced INTEGER,
    backlog_growth BIGINT NOT NULL,  -- since the heartbeat before
    errors_by_source TEXT,  -- a JSON object
    lost_at {real},  -- when `lost` last rose
    -- since when each of these has been in trouble, or NULL while it is not
    errors_since {real},
    backlog_since {real},
    quarantined_since {real},
    clock_since {real},
    disk_since {real}
);

CREATE TABLE backlog_history (  -- a week of each node's heartbeats, one row for a quarter hour
    node BIGINT NOT NULL,
    time BIGINT NOT NULL,  -- at which the quarter starts
    backlog BIGINT NOT NULL,  -- the last that it reported
    peak BIGINT NOT NULL,
    PRIMARY KEY (node, time)
) {clustered};

