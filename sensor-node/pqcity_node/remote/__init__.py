"""Settings from the server: how they arrive, are kept, are checked, and join node.toml."""
