-- How far each [[forward]] of server.toml has come. No URL is stored, since one may hold a secret.

CREATE TABLE forward (
    name TEXT PRIMARY KEY,
    type TEXT NOT NULL,
    listed INTEGER NOT NULL,  -- 0 while server.toml lacks it
    position BIGINT NOT NULL,  -- the target is due the readings with higher ids
    sent BIGINT NOT NULL DEFAULT 0,
    refused BIGINT NOT NULL DEFAULT 0,
    missed BIGINT NOT NULL DEFAULT 0,  -- removed by retention before they were sent
    error TEXT NOT NULL DEFAULT '',  -- why the last try failed, if it did
    refusal TEXT NOT NULL DEFAULT ''  -- the last reading that it refused, and why
);

CREATE INDEX correction_by_replaced ON correction (replaced);
