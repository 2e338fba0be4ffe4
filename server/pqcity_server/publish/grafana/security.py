"""The Security dashboard: is anybody tampering, and how old are the keys?"""

from .model import Dashboard, Panel
from .sql import AGO, COARSE, DATE, FROM, NOW, bars, coarse, hours, real, times

CORRECTIONS = 200
_REFUSED = f"refusal WHERE {hours('hour')} AND time >= {FROM}"


def _by_reason(title: str, description: str, suspicious: int) -> Panel:
    return Panel(
        "bars",
        title,
        f"{description} Counted by the hour.",
        bars(f"""SELECT {coarse("hour")} AS time, reason AS line, sum(count) AS value,
            {COARSE} AS seconds
        FROM {_REFUSED} AND suspicious = {suspicious} GROUP BY 1, 2"""),
        interval="1h",
    )


def _total(suspicious: int) -> str:
    return real(f"coalesce(sum(count) FILTER (WHERE suspicious = {suspicious}), 0)")


SECURITY = Dashboard(
    "Security",
    panels=[
        Panel(
            "numbers",
            "In this range",
            "Nothing in a refused frame is stored.",
            f"""SELECT {_total(1)} AS "Suspicious refusals", {_total(0)} AS "Benign refusals",
                (SELECT count(*) FROM correction WHERE {times("time")}) AS "Corrections",
                (SELECT count(*) FROM node WHERE {times("revoked")}) AS "Nodes revoked"
            FROM {_REFUSED}""",
            width=24,
            height=4,
            alarms=["Suspicious refusals"],
        ),
        _by_reason("Suspicious refusals", "A healthy fleet causes none of these.", 1),
        _by_reason("Benign refusals", "Resent frames, old keys and busy moments.", 0),
        Panel(
            "table",
            "Refusals by sender",
            "The name is the one that the frame claimed, which anybody can write.",
            f"""SELECT node AS "Claimed node", reason AS "Reason",
                CASE suspicious WHEN 1 THEN 'suspicious' ELSE 'benign' END AS "Kind",
                {real("sum(count)")} AS "Frames", {real("max(time) * 1000")} AS "Latest"
            FROM {_REFUSED} GROUP BY node, reason, suspicious ORDER BY suspicious DESC, 4 DESC""",
            units={"Latest": AGO},
        ),
        Panel(
            "table",
            "Corrections",
            f"The latest {CORRECTIONS} readings that came again with other content, as raw values.",
            f"""SELECT {real("c.time * 1000")} AS "Corrected", s.node AS "Node",
                coalesce(s.name, s.series) AS "Series", later.key AS "Observation",
                earlier.value AS "Was", later.value AS "Became", s.unit AS "Unit"
            FROM (SELECT * FROM correction WHERE {times("time")}
                ORDER BY time DESC LIMIT {CORRECTIONS}) c
            JOIN reading later ON later.id = c.reading JOIN series s ON s.id = later.series_id
            LEFT JOIN reading earlier ON earlier.id = c.replaced ORDER BY 1 DESC""",
            units={"Corrected": DATE},
        ),
        Panel(
            "table",
            "Revoked nodes",
            "At any time. Their stored readings stay.",
            f"""SELECT node AS "Node", {real("revoked * 1000")} AS "Revoked",
                {real("last_seen * 1000")} AS "Last seen"
            FROM nodes WHERE revoked IS NOT NULL ORDER BY revoked DESC""",
            width=7,
            units={"Revoked": DATE, "Last seen": DATE},
        ),
        Panel(
            "table",
            "The server's keys",
            "A retired KEM key opens recorded traffic until it is erased, and then leaves here.",
            f"""SELECT kind AS "Kind", algorithm AS "Algorithm",
                CASE WHEN retired IS NULL THEN 'current' ELSE 'retired' END AS "State",
                {real(f"{NOW} + 1 - created")} AS "Age"
            FROM server_key WHERE erased IS NULL ORDER BY kind DESC, algorithm, created DESC""",
            width=8,
            units={"Age": "s"},
        ),
        Panel(
            "table",
            "The nodes' keys",
            "The age of each node's identity, and of its newest signing key.",
            f"""SELECT n.name AS "Node", {real(f"{NOW} + 1 - n.enrolled")} AS "Identity",
                {real(f"{NOW} + 1 - max(k.created)")} AS "Signing key", n.signature AS "Algorithm"
            FROM node n
            LEFT JOIN signing_key k
                ON k.node = n.id AND k.identity = n.identity AND k.algorithm = n.signature
            WHERE n.revoked IS NULL GROUP BY n.name, n.signature, n.enrolled ORDER BY 2 DESC""",
            width=9,
            units={"Identity": "s", "Signing key": "s"},
        ),
    ],
)
