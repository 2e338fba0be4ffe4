"""Alert rules. They read the database's clock, so they need none of Grafana's variables."""

from .model import Alert
from .silence import pulse
from .sql import HOUR, NOW, real

NOTHING = "(none)"  # labels the row that each rule gets, and that never fires
BACKLOG_SECONDS = 600
BACKLOG_READINGS = 1000  # stands in for its age on a node whose clock is not set
REFUSAL_SECONDS = 900

ALERTS = [
    Alert(
        "silent-node",
        "Silent node",
        "{{ $labels.node }} has stopped reporting. Check its power and its link.",
        ["node"],
        f"SELECT node, {real(f'{NOW} + 1 - last_seen')} AS value FROM nodes WHERE state = 'silent'",
        pending="5m",
    ),
    Alert(
        "silent-series",
        "Silent series",
        "Series {{ $labels.series }} of {{ $labels.node }} is overdue, though the node reports.",
        ["node", "source", "series"],
        f"""WITH {pulse()}
        SELECT node, source, series, {real(f"{NOW} - p.last_time")} AS value
        FROM pulse p JOIN series USING (id, node)
        WHERE state = 'silent' AND node IN (SELECT node FROM nodes WHERE state = 'active')""",
        pending="5m",
    ),
    Alert(
        "growing-backlog",
        "Growing backlog",
        "{{ $labels.node }} gathers readings faster than it delivers them.",
        ["node"],
        f"""SELECT node, {real("backlog")} AS value FROM nodes
        WHERE state = 'active' AND backlog_growth > 0
            AND coalesce(backlog_age > {BACKLOG_SECONDS}, backlog > {BACKLOG_READINGS})""",
        pending="20m",  # past the next heartbeat, since the first after an outage always shows it
    ),
    Alert(
        "suspicious-refusals",
        "Suspicious refusals",
        "Frames that claim to be from {{ $labels.node }} were refused: {{ $labels.reason }}.",
        ["node", "reason"],
        f"""SELECT node, reason, {real("sum(count)")} AS value FROM refusal
        WHERE suspicious = 1 AND time > {NOW} - {REFUSAL_SECONDS}
            AND hour > {NOW} - {REFUSAL_SECONDS + HOUR}
        GROUP BY node, reason""",
        pending="0s",
    ),
]
