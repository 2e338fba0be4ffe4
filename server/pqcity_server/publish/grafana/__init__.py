"""Grafana's dashboards and alert rules, defined once for SQLite and PostgreSQL.

`make dashboards` turns the definitions into `generated/`, which is all that a server needs.
"""
