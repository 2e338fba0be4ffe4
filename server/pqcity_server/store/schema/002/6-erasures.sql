-- The ledger's erasures that have been carried out here. The root has signed each, so a restore
-- can take them from this table if the ledger is lost.

CREATE TABLE erasure (event {blob} NOT NULL);

