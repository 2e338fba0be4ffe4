"""Grafana's dashboards and alert rules, defined once for SQLite and PostgreSQL.

`make dashboards` turns the definitions into `generated/`, which is all that a server needs.

Step times come from the hourly roll-ups. A pair that signed nothing in the range shows the nine
days before it.
"""
