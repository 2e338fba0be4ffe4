"""Alert rules. Each fires for the stored troubles of some kinds, just when a notice goes out."""

from .model import Alert
from .sql import real

NOTHING = "(none)"  # labels the row that each rule gets, and that never fires
_LABELS = {
    "node": "coalesce(node, '(no node)')",
    "source": "coalesce(source, '')",
    "series": "coalesce(series, '')",
    "reason": "subject || ''",
    "side": "subject || ''",
    "subject": "subject || ''",
    "kind": "kind || ''",
}
_KINDS = {
    "silent-node": "about = 'node' AND kind = 'silent'",
    "silent-series": "about = 'series' AND kind = 'silent'",
    "growing-backlog": "kind = 'backlog'",
    "suspicious-refusals": "kind IN ('suspicious', 'clone', 'revoked', 'quota')",
    "beyond-limit": "kind IN ('limit', 'exceedance')",
    "lost-readings": "kind = 'lost'",
}
_OTHERS = " AND ".join(f"NOT ({kinds})" for kinds in _KINDS.values())
_KINDS |= {
    "server": f"about = 'server' AND {_OTHERS}",
    "other-trouble": f"about != 'server' AND {_OTHERS}",
}


def _alert(name: str, title: str, summary: str, *labels: str) -> Alert:
    columns = ", ".join(f"{_LABELS[label]} AS {label}" for label in labels)
    sql = f"""SELECT DISTINCT {columns}, {real("1")} AS value FROM troubles
        WHERE ended IS NULL AND alarm = 1 AND muted = 0 AND {_KINDS[name]}"""
    return Alert(name, title, summary, labels, sql)


ALERTS = [
    _alert(
        "silent-node",
        "Silent node",
        "{{ $labels.node }} has stopped reporting. Check its power and its link.",
        "node",
    ),
    _alert(
        "silent-series",
        "Silent series",
        "Series {{ $labels.series }} of {{ $labels.node }} has gone silent.",
        "node",
        "source",
        "series",
    ),
    _alert(
        "growing-backlog",
        "Growing backlog",
        "{{ $labels.node }} gathers readings faster than it delivers them.",
        "node",
    ),
    _alert(
        "suspicious-refusals",
        "Suspicious refusals",
        "Frames that claim to be from {{ $labels.node }} were refused: {{ $labels.reason }}.",
        "node",
        "reason",
    ),
    _alert(
        "beyond-limit",
        "Beyond a limit",
        "Series {{ $labels.series }} of {{ $labels.node }} is beyond its {{ $labels.side }} limit.",
        "node",
        "source",
        "series",
        "side",
    ),
    _alert(
        "lost-readings",
        "Lost readings",
        "{{ $labels.node }} has lost readings. `pqcity server nodes` says why.",
        "node",
    ),
    _alert(
        "server",
        "The server",
        "The server has the trouble {{ $labels.kind }}. Run `pqcity server status`.",
        "kind",
        "subject",
    ),
    _alert(
        "other-trouble",
        "Other trouble",
        "{{ $labels.node }} has the trouble {{ $labels.kind }}. Run `pqcity server troubles`.",
        "kind",
        "node",
        "source",
        "series",
    ),
]
