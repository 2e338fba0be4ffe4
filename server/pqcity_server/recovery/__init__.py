"""Backup, restore, and the move to PostgreSQL. All three copy tables through `tables.py`."""
