"""Files that survive power cuts: atomic writes, keys, TOML and SQLite."""
