"""The shipped dashboards' queries, filled in as Grafana fills them in."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pqcity_server.publish.grafana import provision

ALERTS = "Alerts"
Run = Callable[[str], Sequence[Sequence[Any]]]
_UNITS = {"s": 1, "m": 60, "h": 3600}
_INTERVALS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10800)


class Query(NamedTuple):
    board: str
    title: str  # a variable's is its name after a $
    sql: str
    model: dict[str, Any]  # the panel, variable or rule


def queries(
    dialect: str, run: Run, start: float, end: float, **choices: Sequence[str]
) -> Iterator[Query]:
    """Every variable's, panel's and alert's. `choices` are the options picked, by their text.

    A variable with no choice is at All or, lacking that, at its first option, which `run` finds.
    """
    for name, data in provision.generated(dialect).items():
        document = json.loads(data)
        if name == provision.ALERTS:
            for rule in document["groups"][0]["rules"]:
                target = rule["data"][0]["model"]
                yield Query(
                    ALERTS, rule["title"], target.get("rawSql") or target["queryText"], rule
                )
            continue
        board, values = document["title"], dict[str, str]()
        for variable in document["templating"].get("list", ()):
            sql, key = _fill(variable["query"], values), variable["name"]
            yield Query(board, f"${key}", sql, variable)
            values[f"${{{key}:sqlstring}}"] = _value(variable, run(sql), choices.get(key))
        for panel in document["panels"]:
            span = {"$__from": start, "$__to": end, "$__interval_ms": _interval(panel, end - start)}
            known = values | {key: str(int(seconds * 1000)) for key, seconds in span.items()}
            (target,) = panel["targets"]
            sql = _fill(target.get("rawSql") or target["rawQueryText"], known)
            yield Query(board, panel["title"].replace("${measure:text}", "Measure"), sql, panel)


def _fill(sql: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\$\{[^}]*\}|\$\w+", lambda found: values[found[0]], sql)


def _value(
    variable: dict[str, Any], options: Sequence[Sequence[Any]], picked: Sequence[str] | None
) -> str:
    if not picked and variable.get("includeAll"):
        return str(variable["allValue"])
    values = [value for text, value in options if not picked or text in picked] or [""]
    return ",".join("'" + value.replace("'", "''") + "'" for value in values[: len(picked or " ")])


def _interval(panel: dict[str, Any], seconds: float) -> float:
    least, wanted = panel.get("interval", "1s"), seconds / panel.get("maxDataPoints", 1000)
    nearest = min(_INTERVALS, key=lambda step: abs(step - wanted))
    return max(int(least[:-1]) * _UNITS[least[-1]], nearest if wanted < 14400 else wanted // 1)
