-- The keys of the server's settings for which the node's own win, with commas between.
ALTER TABLE settings_report ADD COLUMN overridden TEXT;
