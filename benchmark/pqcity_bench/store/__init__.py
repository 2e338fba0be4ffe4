"""The panels and queries on a large store."""
