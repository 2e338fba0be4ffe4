"""Backup, restore, the upgrade from an earlier release, and the move to PostgreSQL."""
