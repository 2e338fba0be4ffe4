-- Alarms that are silenced for a while

CREATE TABLE mute (
    id {serial},
    what TEXT NOT NULL,  -- the selection, as it was typed
    reason TEXT NOT NULL,
    since {real} NOT NULL,
    until {real} NOT NULL,
    remaining {real} NOT NULL  -- seconds, which the watcher counts down whatever the date says
);

CREATE TABLE mute_target (
    node TEXT NOT NULL,
    series_id BIGINT NOT NULL,  -- 0 for the node and all its series
    mute BIGINT NOT NULL,
    PRIMARY KEY (node, series_id, mute)
) {clustered};
