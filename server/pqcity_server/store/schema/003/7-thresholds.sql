-- The version of its series' limits that a node was last told to hold, or NULL if it takes none.
ALTER TABLE node ADD COLUMN thresholds {blob};
