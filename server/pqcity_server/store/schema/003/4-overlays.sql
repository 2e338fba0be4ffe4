-- What lies over the readings, and the means that follow from it

-- Of its windows, if it ever had any.
ALTER TABLE series_info ADD COLUMN statistic TEXT;
-- 1 if it has an overlay.
ALTER TABLE series_info ADD COLUMN overlaid INTEGER NOT NULL DEFAULT 0;
-- Rises as that changes.
ALTER TABLE series_info ADD COLUMN overlay_turn BIGINT NOT NULL DEFAULT 0;
-- These two are the same throughout a line.
ALTER TABLE series_info ADD COLUMN mean_kind TEXT NOT NULL DEFAULT 'arithmetic';
ALTER TABLE series_info ADD COLUMN has_figures INTEGER NOT NULL DEFAULT 0;
-- The hours from the first on and before the second wait to be worked out again.
ALTER TABLE series_info ADD COLUMN stale_since BIGINT;
ALTER TABLE series_info ADD COLUMN stale_until BIGINT;
CREATE INDEX series_with_figures ON series_info (id) WHERE has_figures = 1;
CREATE INDEX stale_series ON series_info (id) WHERE stale_since IS NOT NULL;

CREATE TABLE mark (  -- the ledger's marks, and those that take marks off
    id TEXT PRIMARY KEY,
    node TEXT NOT NULL,
    reason TEXT NOT NULL,
    event {blob} NOT NULL  -- its line, so that a restore can take it if the ledger is lost
);
CREATE INDEX mark_by_node ON mark (node);

CREATE TABLE overlay (  -- a series' stretches cover all time, with no overlap
    series_id BIGINT NOT NULL,
    since {real} NOT NULL,
    until {real} NOT NULL,
    gain {real},
    shift {real} NOT NULL,  -- the calibration's offset
    wraps INTEGER NOT NULL,
    valid_low {real},
    valid_high {real},
    mark TEXT,
    PRIMARY KEY (series_id, since)
) {clustered};

-- `hourly` sums raw values. Where that does not give a series' mean, this does. The columns are
-- those of `store.sums.Figures`.
CREATE TABLE hourly_figure (
    series_id BIGINT NOT NULL,
    hour BIGINT NOT NULL,
    readings BIGINT NOT NULL,
    numbers BIGINT NOT NULL,
    total {real} NOT NULL,
    low {real},
    high {real},
    weight {real} NOT NULL,
    across {real} NOT NULL,
    raw_total {real} NOT NULL,
    raw_weight {real} NOT NULL,
    raw_across {real} NOT NULL,
    windows BIGINT NOT NULL,
    seconds {real} NOT NULL,
    left_out BIGINT NOT NULL,
    uncertain BIGINT NOT NULL,
    PRIMARY KEY (series_id, hour)
) {clustered};

-- The raw sums of what retention has removed from those hours, so that an overlay can still be
-- changed. The columns are those of `store.summaries.Summary`.
CREATE TABLE expired_sum (
    series_id BIGINT NOT NULL,
    hour BIGINT NOT NULL,
    part TEXT NOT NULL,  -- the same for readings that the overlay treated alike
    readings BIGINT NOT NULL,
    numbers BIGINT NOT NULL,
    first_time {real} NOT NULL,
    last_time {real} NOT NULL,
    low {real},
    high {real},
    total {real} NOT NULL,
    windows BIGINT NOT NULL,
    seconds {real} NOT NULL,
    weight {real} NOT NULL,
    weighted {real} NOT NULL,
    energy {real} NOT NULL,
    north {real} NOT NULL,
    east {real} NOT NULL,
    PRIMARY KEY (series_id, hour, part)
) {clustered};

-- Of the hour's expired readings. NULL if all of them expired under schema 2.
ALTER TABLE expired_keys ADD COLUMN first_time {real};

-- The position at which a target began. It never had the readings up to there.
ALTER TABLE forward ADD COLUMN first_position BIGINT NOT NULL DEFAULT 0;

CREATE TABLE resend (  -- readings whose values changed after a target may have had them
    id {serial},
    target TEXT NOT NULL,
    series_id BIGINT NOT NULL,
    turn BIGINT NOT NULL,  -- the series' overlay_turn
    since {real} NOT NULL,
    after BIGINT NOT NULL,  -- of the readings at just that time, those up to this id are done
    until {real} NOT NULL,
    last_reading BIGINT NOT NULL  -- later ones arrived under the new overlay
);
