"""Turns the definitions into Grafana's JSON. Run as a module, it rewrites `generated/`.

Only this file needs Grafana's SDK, which is among the development dependencies.
"""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import DataSourceRef

from ...store.database import DIALECTS
from . import looks
from .alerts import ALERTS, NOTHING
from .city import CITY
from .cryptography import CRYPTOGRAPHY
from .fleet import FLEET
from .model import Alert, Dashboard, Variable
from .provision import ALERTS as ALERTS_FILE
from .provision import PLUGINS, UID
from .security import SECURITY
from .sql import in_dialect

DASHBOARDS = (CITY, FLEET, CRYPTOGRAPHY, SECURITY)
POINTS = 800  # at most, across a chart


def files(dialect: str) -> dict[str, bytes]:
    """A line for each panel, variable and rule, so that a diff shows which of them changed."""
    rules = [_rule(alert, dialect) for alert in ALERTS]
    group = {"orgId": 1, "name": UID, "folder": UID, "interval": "1m", "rules": rules}
    documents: dict[str, object] = {ALERTS_FILE: {"apiVersion": 1, "groups": [group]}}
    documents |= {f"{each.title.lower()}.json": _dashboard(each, dialect) for each in DASHBOARDS}
    encode = JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
    texts = {name: encode(document) + "\n" for name, document in documents.items()}
    for start in ('{"type":"query"', '{"uid":"pqcity-', *looks.STARTS):
        texts = {name: text.replace(start, "\n" + start) for name, text in texts.items()}
    return {name: text.encode() for name, text in texts.items()}


class _Target(Builder[Dataquery]):
    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def build(self) -> Dataquery:
        return UnknownDataquery(self._fields)


def _source(dialect: str) -> DataSourceRef:
    return DataSourceRef(PLUGINS[dialect], UID)


def _sql(text: str, dialect: str) -> str:
    return " ".join(in_dialect(text, DIALECTS[dialect]).split())


def _target(text: str, dialect: str, over_time: bool = False) -> dict[str, Any]:
    sql = _sql(text, dialect)
    target = {"refId": "A", "datasource": _source(dialect)}
    if dialect == "postgres":
        shape = "time_series" if over_time else "table"
        return target | {"rawSql": sql, "format": shape, "rawQuery": True, "editorMode": "code"}
    return target | {
        "rawQueryText": sql,
        "queryText": sql,
        "queryType": "time series" if over_time else "table",
        "timeColumns": ["time"] if over_time else [],
    }


def _dashboard(board: Dashboard, dialect: str) -> models.Dashboard:
    others = build.DashboardLink(UID).type(models.DashboardLinkType.DASHBOARDS).tags([UID])
    made = (
        build.Dashboard(board.title)
        .uid(f"{UID}-{board.title.lower()}")
        .tags([UID])
        .time("now-24h", "now")
        .refresh("1m")
        .link(others.keep_time(True))
        .variables([_variable(variable, dialect) for variable in board.variables])
    )
    for id, panel in enumerate(board.panels, 1):
        drawn = looks.of(panel).id(id).datasource(_source(dialect))
        over_time = panel.kind in ("lines", "bars")
        if over_time:
            drawn.interval(panel.interval).max_data_points(POINTS)
        made.with_panel(drawn.with_target(_Target(_target(panel.sql, dialect, over_time))))
    return made.build()


def _variable(variable: Variable, dialect: str) -> build.QueryVariable:
    made = (
        build.QueryVariable(variable.name)
        .label(variable.label)
        .datasource(_source(dialect))
        .query(_sql(variable.sql, dialect))
        .refresh(models.VariableRefresh.ON_DASHBOARD_LOAD)
        .allow_custom_value(False)
    )
    if variable.many:  # Grafana inserts the value of All as it stands, so it has its own quotes
        made.multi(True).include_all(True).all_value("''")
        made.current(models.VariableOption(text="All", value="$__all"))
    return made


def _rule(alert: Alert, dialect: str) -> dict[str, Any]:
    """In the shape of a provisioning file, which is not the SDK's.

    A row that never fires gives the columns their types when nothing is wrong.
    """
    quiet = ", ".join(f"'{NOTHING}'" for _ in alert.labels)
    query = _target(f"{alert.sql} UNION ALL SELECT {quiet}, 0.0", dialect)
    above_zero = {
        "refId": "B",
        "type": "threshold",
        "expression": "A",
        "conditions": [{"evaluator": {"type": "gt", "params": [0]}}],
    }
    span = {"relativeTimeRange": {"from": 600, "to": 0}}
    shape = {"queryType": "table"} if dialect == "sqlite" else {}
    return {
        "uid": f"{UID}-{alert.name}",
        "title": alert.title,
        "condition": "B",
        "data": [
            {"refId": "A", "datasourceUid": UID, **span, **shape, "model": query},
            {"refId": "B", "datasourceUid": "__expr__", **span, "model": above_zero},
        ],
        "for": "0s",
        "noDataState": "NoData",
        "execErrState": "Error",
        "annotations": {"summary": alert.summary},
    }


if __name__ == "__main__":
    for each in PLUGINS:
        folder = Path(__file__).parent / "generated" / each
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files(each).items():
            (folder / name).write_bytes(data)
