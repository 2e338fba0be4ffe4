"""`node.toml`, the settings that the server sends, and how a running node takes both up."""
