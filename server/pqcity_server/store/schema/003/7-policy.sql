-- As of the node's last sync: the algorithm of the root that it trusted, and why it lagged behind
-- the algorithms of server.toml, if it did.
ALTER TABLE node ADD COLUMN root TEXT;
ALTER TABLE node ADD COLUMN lags TEXT;
