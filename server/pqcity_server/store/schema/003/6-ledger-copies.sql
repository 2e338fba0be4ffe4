-- The id of the ledger copy that the node holds: empty for none, and NULL if it cannot hold one.
ALTER TABLE node ADD COLUMN ledger_copy {blob};
