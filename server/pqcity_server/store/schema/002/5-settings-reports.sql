-- What each node last said of the settings from server.toml. It only feeds `node_settings`.
CREATE TABLE settings_report (
    node BIGINT PRIMARY KEY,
    identity {blob} NOT NULL,  -- of the card that said it
    version {blob} NOT NULL,  -- a keyed digest; empty for none
    refusal TEXT  -- why the node did not apply that version
);
