-- Roll-ups, kept at ingest and spared by retention. An hour is the time at which it starts.

CREATE TABLE hourly (  -- of current versions, by the readings' own times
    hour BIGINT NOT NULL,
    series_id BIGINT NOT NULL,
    readings BIGINT NOT NULL,
    numbers BIGINT NOT NULL,  -- how many values the next three cover
    total {real} NOT NULL,
    low {real},
    high {real},
    last_time {real},
    PRIMARY KEY (hour, series_id)
) {clustered};
CREATE INDEX hourly_by_series ON hourly (series_id, hour);

CREATE TABLE traffic (
    hour BIGINT NOT NULL,
    node BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    frames BIGINT NOT NULL,
    readings BIGINT NOT NULL,
    payload_bytes BIGINT NOT NULL,
    wire_bytes BIGINT NOT NULL,
    PRIMARY KEY (hour, node, profile)
) {clustered};

CREATE TABLE step_time (  -- a histogram
    hour BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    step INTEGER NOT NULL,  -- 0 to 7, in the order of batch's columns
    ns BIGINT NOT NULL,  -- the middle of a bucket, within 6.25% of all that is in it
    frames BIGINT NOT NULL,
    PRIMARY KEY (hour, profile, step, ns)
) {clustered};

CREATE TABLE step_day (  -- the same by UTC day, for long ranges
    day BIGINT NOT NULL,
    profile BIGINT NOT NULL,
    step INTEGER NOT NULL,
    ns BIGINT NOT NULL,
    frames BIGINT NOT NULL,
    PRIMARY KEY (day, profile, step, ns)
) {clustered};

CREATE TABLE refusal (
    hour BIGINT NOT NULL,
    node TEXT NOT NULL,
    reason TEXT NOT NULL,
    suspicious INTEGER NOT NULL,
    time {real} NOT NULL,  -- of the latest
    count BIGINT NOT NULL,
    PRIMARY KEY (hour, node, reason)
) {clustered};
