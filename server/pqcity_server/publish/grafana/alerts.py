"""Alert rules. They read the database's clock, so they need none of Grafana's variables."""

from .limits import BEYOND
from .model import Alert
from .silence import pulse
from .sql import HOUR, NOW, real

NOTHING = "(none)"  # labels the row that each rule gets, and that never fires
BACKLOG_SECONDS = 600
BACKLOG_READINGS = 1000  # stands in for its age on a node whose clock is not set
REFUSAL_SECONDS = 900
LOST_SECONDS = 24 * HOUR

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
            AND node NOT IN (SELECT name FROM node WHERE retired IS NOT NULL)
        GROUP BY node, reason""",
        pending="0s",
    ),
    Alert(
        "beyond-limit",
        "Beyond a limit",
        "Series {{ $labels.series }} of {{ $labels.node }} is beyond its {{ $labels.side }} limit.",
        ["node", "source", "series", "side"],
        f"""SELECT node, source, series, side || '' AS side, {real("1")} AS value FROM {BEYOND}
        WHERE node IN (SELECT name FROM node WHERE revoked IS NULL)""",
        pending="0s",
    ),
    Alert(
        "lost-readings",
        "Lost readings",
        "{{ $labels.node }} has lost readings within a day. Run `pqcity node status` there.",
        ["node"],
        f"""SELECT n.name AS node, {real("h.lost")} AS value
        FROM heartbeat h JOIN node n ON n.id = h.node
        WHERE h.lost_at > {NOW} - {LOST_SECONDS} AND coalesce(n.revoked, n.retired) IS NULL""",
        pending="0s",
    ),
]
