"""Grafana's part: it runs the shipped queries and holds the answers to its data sources' rules."""

import re
import time
from contextlib import closing
from decimal import Decimal

import pytest

from pqcity_bench.store import panels
from pqcity_server.publish.grafana.alerts import ALERTS, NOTHING

from .postgres import Postgres
from .simulator import Server

HOUR, DAY = 3600, 86400
DIALECTS = ["sqlite", pytest.param("postgres", marks=pytest.mark.optional)]


def store_on(dialect, root, request):
    """A `Server`, closed with the test. Its `dialect` says which kind of database it has."""
    postgres = dialect == "postgres" and request.getfixturevalue("postgres")
    server = Server(root, database=postgres.url() if postgres else None)
    server.dialect, server.postgres = dialect, postgres
    request.addfinalizer(server.close)
    return server


def postgres_for_a_module():
    with closing(Postgres()) as postgres:
        yield postgres


class Grafana:
    def __init__(self, dialect, execute, watch=lambda: None):
        """`execute` takes SQL, and gives the columns' names and the rows. `watch` comes first."""
        self.dialect, self.execute, self.watch = dialect, execute, watch

    def view(self, seconds=DAY, end=None, **choices):
        """Every query's rows by its title, each row a dictionary."""
        self.watch()
        end, answers = end or time.time() + 1, {}
        for query in panels.queries(
            self.dialect, lambda sql: self.execute(sql)[1], end - seconds, end, **choices
        ):
            columns, rows = self.execute(query.sql)
            try:
                _check(query, columns, rows)
            except AssertionError as error:
                raise AssertionError(f"{query.title}: {columns} {rows[:5]}") from error
            key = f"alert: {query.title}" if query.board == panels.ALERTS else query.title
            answers[key] = [dict(zip(columns, row, strict=True)) for row in rows]
        return answers

    def firing(self):
        """The labels of each alert that is above its threshold, by the rule's title."""
        fired = {
            title.removeprefix("alert: "): {
                tuple(row.values())[:-1] for row in rows if row["value"] > 0
            }
            for title, rows in self.view().items()
            if title.startswith("alert: ")
        }
        assert len(fired) == len(ALERTS)
        return {title: labels for title, labels in fired.items() if labels}


def _check(query, columns, rows):
    model = query.model
    assert len(set(columns)) == len(columns)
    kinds = []
    for index in range(len(columns)):  # the first value types a column, and the rest are bent to it
        found = {type(row[index]) for row in rows} - {type(None)}
        assert len(found) <= 1 and found <= {int, float, str, Decimal}
        kinds.append(found.pop() if found else None)
    if query.board == panels.ALERTS:
        labels = [tuple(row[:-1]) for row in rows]
        assert kinds == [str] * (len(columns) - 1) + [float] and "time" not in columns
        assert len(set(labels)) == len(labels) and (NOTHING,) * (len(columns) - 1) in labels
        assert set(re.findall(r"\$labels\.(\w+)", model["annotations"]["summary"])) <= set(columns)
    elif model["type"] == "query":
        assert columns == ["__text", "__value"] and (not rows or kinds == [str, str])
    elif model["type"] == "timeseries":
        times = [row[0] for row in rows]
        assert columns == ["time", "line", "value"] and (not rows or kinds == [int, str, float])
        assert times == sorted(times) and all(1e9 < each < 1e10 for each in times)
        assert len({tuple(row[:2]) for row in rows}) == len(rows)
        assert None not in (cell for row in rows for cell in row)
    else:
        overrides = model["fieldConfig"]["overrides"]
        assert {override["matcher"]["options"] for override in overrides} <= set(columns)
        assert model["type"] != "stat" or len(rows) == 1
