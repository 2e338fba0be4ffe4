"""The Fleet dashboard: the nodes' state, from their last heartbeats, and the data that they use."""

from .model import Dashboard, Panel, Variable
from .sql import AGO, DATE, FROM, NODES, TO, TRAFFIC, bars, chosen, real

TROUBLES = 500
_CHOSEN = chosen("node", "node")
_IN_SERVICE = "state NOT IN ('revoked', 'retired')"
_TROUBLED = "SELECT node FROM troubles WHERE ended IS NULL AND about = 'node'"
_WHOSE = """coalesce(coalesce(name, source || ' ' || series) || ' · ', '')
    || coalesce(node, 'The server')"""
# The sum keeps SQLite from going by the index on nodes, through every frame that they ever sent.
_SENT = f"{TRAFFIC} t WHERE node + 0 IN (SELECT id FROM node WHERE {chosen('node', 'name')})"


def _total(column: str) -> str:
    return real(f"coalesce(sum({column}) FILTER (WHERE {_IN_SERVICE}), 0)")


FLEET = Dashboard(
    "Fleet",
    variables=[Variable("node", "Node", NODES)],
    panels=[
        Panel(
            "numbers",
            "Nodes now",
            "No node counts as silent for the time in which the server could not hear it.",
            f"""SELECT count(*) FILTER (WHERE state = 'active') AS "Active",
                count(*) FILTER (WHERE state = 'silent') AS "Silent",
                count(*) FILTER (WHERE state = 'enrolled') AS "Never heard",
                count(*) FILTER (WHERE state = 'revoked') AS "Revoked",
                count(*) FILTER (WHERE state = 'retired') AS "Retired",
                {_total("backlog")} AS "Backlog", {_total("lost")} AS "Lost readings",
                count(*) FILTER (WHERE node IN ({_TROUBLED} AND kind IN ('source', 'node.toml')))
                    AS "With failing sources"
            FROM nodes WHERE {_CHOSEN}""",
            width=24,
            height=4,
            alarms=["Silent", "Lost readings", "With failing sources"],
        ),
        Panel(
            "table",
            "Troubles",
            f"Those that hold, and then those that ended in this range, up to {TROUBLES}.",
            f"""SELECT {_WHOSE} AS "Of", kind AS "Trouble", cause AS "Cause",
                {real("since * 1000")} AS "Since", {real("ended * 1000")} AS "Ended",
                CASE WHEN ended IS NULL AND muted = 1 THEN 'muted' ELSE '' END AS "Alarm"
            FROM troubles WHERE (ended IS NULL OR ended >= {FROM} AND since < {TO})
                AND (node IS NULL OR {_CHOSEN})
            ORDER BY ended IS NOT NULL, node IS NOT NULL, since DESC LIMIT {TROUBLES}""",
            width=24,
            units={"Since": DATE, "Ended": DATE},
        ),
        Panel(
            "table",
            "Nodes",
            "Trouble first. The backlog is the readings that awaited a receipt at the heartbeat.",
            f"""SELECT node AS "Node", label AS "Label", state AS "State",
                {real("last_seen * 1000")} AS "Last seen",
                coalesce(refusal, settings_error) AS "Refused", source_errors AS "Source errors",
                {real("backlog")} AS "Backlog", {real("backlog_age")} AS "Oldest",
                {real("last_heartbeat * 1000")} AS "Heartbeat",
                {real("quarantined")} AS "Quarantined",
                {real("lost")} AS "Lost", version AS "Version", device AS "Device",
                kem || ' + ' || signature AS "Pair", {real("disk_free")} AS "Disk free",
                {real("temperature")} AS "Temperature", {real("clock_offset")} AS "Clock offset"
            FROM nodes WHERE {_CHOSEN}
            ORDER BY NOT {_IN_SERVICE}, node NOT IN ({_TROUBLED}), state = 'active',
                backlog DESC NULLS LAST, node""",
            width=24,
            height=12,
            units={
                "Last seen": AGO,
                "Heartbeat": AGO,
                "Oldest": "s",
                "Disk free": "decbytes",
                "Temperature": "celsius",
                "Clock offset": "s",
            },
            alarms=["Quarantined", "Lost"],
        ),
        Panel(
            "bars",
            "Data received",
            "Stored frames, without the overhead of MQTT, TLS and TCP. The last bar is filling.",
            bars(f"""SELECT time, seconds, 'Frames' AS line,
                {real("sum(wire_bytes)")} / seconds AS value
            FROM {_SENT} GROUP BY time, seconds"""),
            width=10,
            unit="Bps",
        ),
        Panel(
            "table",
            "Data used",
            "Stored frames in this range, without the overhead of MQTT, TLS and TCP.",
            f"""SELECT n.name AS "Node", bytes AS "Sent", readings AS "Readings",
                bytes / nullif(readings, 0) AS "For each reading"
            FROM (SELECT node, {real("sum(wire_bytes)")} AS bytes,
                {real("sum(readings)")} AS readings FROM {_SENT} GROUP BY node) used
            JOIN node n ON n.id = used.node ORDER BY 2 DESC""",
            width=9,
            units={"Sent": "decbytes", "For each reading": "decbytes"},
        ),
        Panel(
            "table",
            "Versions",
            "Of the nodes that are neither revoked nor retired.",
            f"""SELECT coalesce(version, 'Unknown') AS "Version", count(*) AS "Nodes"
            FROM nodes WHERE {_IN_SERVICE} AND {_CHOSEN} GROUP BY 1 ORDER BY 2 DESC""",
            width=5,
        ),
    ],
)
