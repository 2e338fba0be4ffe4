"""Turns the troubles that `server status` and the pages show into alarms.

A finding is a sentence while something is wrong, and empty once it is well. Where it is too early
to tell there is none, and the alarm stays as it is.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ...store import Database, cursors
from ...store.rollups import HOUR
from .. import node_health, server_health
from ..grafana import silence
from ..grafana.sql import in_dialect
from ..node_health import NodeHealth
from ..words import count, one_line, span
from .alarms import Alarms, Event
from .series import COLUMNS, Series, node_name

TASK = "notices"  # the row of `task` that shows a recipient's failure
MISSED_HEARTBEATS = 2.5  # as in the view `nodes`
DEFAULT_HEARTBEAT_SECONDS = 900
JUMP_SECONDS = 60  # of the clock, after which every silence is timed afresh
QUIET_SECONDS = HOUR  # after the last refusal or loss, at which its alarm ends
# For how long these of the server's troubles must last. A typing mistake is often mended at once.
PATIENCE_SECONDS = {"settings": 120, "database": 60}
_PULSE = f"""WITH {silence.pulse()} SELECT {COLUMNS}, p.state, p.last_time, p.cadence
    FROM pulse p JOIN series s ON s.id = p.id"""
_NODE_KINDS = {"silent": "silent", "pair": "silent", "backlog": "backlog", "disk": "node-disk"}
_ENDINGS = {
    "silent": "{} is reporting again.",
    "backlog": "{} has caught up with its backlog.",
    "node-disk": "{} has room on its disk again.",
    "series": "{} has readings again.",
    "refusals": "No frame in the name of {} has been refused as suspicious for an hour.",
    "losses": "{} has refused or missed no reading for an hour.",
}
_SERVER_ENDINGS = {
    "backup": "The last backup succeeded.",
    "old-backup": "There is a recent backup again.",
    "audit": "The last audit found no fault.",
    "disk": "The server's disk has room again.",
    "clock": "The server's clock is right again.",
    "settings": "server.toml is in force again.",
    "forward": "Forwarding to {} has stopped failing.",
    "database": "The server's database answers again.",
}


class Faults:
    def __init__(self, folder: Path, alarms: Alarms, monotonic: Callable[[], float]) -> None:
        self._folder, self._alarms, self._monotonic = folder, alarms, monotonic
        self._listening_since, self._clock_offset, self._now = monotonic(), 0.0, 0.0
        self._first_seen: dict[str, float] = {}
        self._nodes: dict[str, NodeHealth] = {}
        self._is_clock_wrong = False

    def survey(self, db: Database, now: float) -> None:
        """All but the series, which take longer."""
        offset, self._now = now - self._monotonic(), now
        if abs(offset - self._clock_offset) > JUMP_SECONDS:
            self._listening_since = self._monotonic()
        self._clock_offset = offset
        self._of_server(db)
        self._of_targets(db)
        self._of_nodes(db)
        self._of_refusals(db)

    def survey_series(self, db: Database) -> None:
        """After `survey`. A series is not silent by itself while its node explains the silence."""
        raised = {event.subject: event for event in self._alarms.raised("series")}
        for *names, state, last_time, cadence in db.rows(in_dialect(_PULSE, db.dialect)):
            series = Series(*names)
            if state == "silent" and self._had_time_to_send(series.node, last_time, cadence):
                cause = f"{series} has had no reading for {span(self._now - last_time)}."
                self._find("series", series.subject, str(series), cause)
            elif state == "active" and series.subject in raised:
                self._find("series", series.subject, str(series), "")
            elif state in ("retired", "revoked") and series.subject in raised:
                self._alarms.forget(raised[series.subject])

    def database_failed(self, reason: str, now: float) -> None:
        """No node is heard meanwhile."""
        self._listening_since, self._now = self._monotonic(), now
        self._of_server_trouble("database", f"The server cannot read its database: {reason}")

    def _of_server(self, db: Database) -> None:
        troubles = server_health.survey(db, self._folder, self._now).troubles
        causes = {t.kind: t.cause for t in troubles if t.kind != TASK and t.cause}
        self._is_clock_wrong = "clock" in causes
        self._first_seen = {k: since for k, since in self._first_seen.items() if k in causes}
        for kind, cause in causes.items():
            self._of_server_trouble(kind, cause)
        for event in self._alarms.raised("server"):
            if event.subject not in causes:
                kind, _, name = event.subject.partition(" ")
                ending = _SERVER_ENDINGS.get(kind)
                text = ending.format(name) if ending else f"This is over: {event.text}"
                self._alarms.observe(Event("server", event.subject, False, self._now, text))

    def _of_server_trouble(self, kind: str, cause: str) -> None:
        now = self._monotonic()
        if now - self._first_seen.setdefault(kind, now) >= PATIENCE_SECONDS.get(kind, 0):
            self._find("server", kind, kind, cause)

    def _of_targets(self, db: Database) -> None:
        reports, losses = cursors.reports(db, self._now), self._alarms.state.losses
        for each in reports:
            with self._alarms.lock:
                known, rose = losses.get(each.name, (0, 0.0))
                rose = self._now if each.refused + each.missed > known else rose
                losses[each.name] = each.refused + each.missed, rose
            cause = (
                f"{each.name} lacks readings: it has refused {each.refused:,}, and retention "
                f"removed {each.missed:,} before they were sent."
            ) + f" The last refusal: {each.refusal}." * bool(each.refusal)
            is_recent = abs(self._now - rose) < QUIET_SECONDS
            self._find("losses", each.name, each.name, cause * is_recent)
        for event in self._alarms.raised("losses"):
            if event.subject not in {each.name for each in reports}:
                self._alarms.forget(event)

    def _of_nodes(self, db: Database) -> None:
        self._nodes = {node.node: node for node in node_health.survey(db, self._now)}
        query = "SELECT node, heartbeat_interval FROM heartbeat"
        intervals = {row[0]: row[1] for row in db.rows(query)}
        for node in self._nodes.values():
            for trouble in node.troubles:
                if trouble.kind == "silent":  # but not because the server was off
                    interval = intervals.get(node.id) or DEFAULT_HEARTBEAT_SECONDS
                    holds = self._listened() > MISSED_HEARTBEATS * interval
                elif trouble.kind == "backlog":  # the first heartbeat after an outage shows one
                    holds = (node.backlog_growth or 0) > 0 and node.last_heartbeat != trouble.since
                else:
                    holds = trouble.kind in _NODE_KINDS
                if holds:
                    name = node_name(node.node, node.label)
                    cause = f"{name}: {trouble.cause}"
                    self._find(_NODE_KINDS[trouble.kind], node.node, name, cause)
        for event in self._alarms.raised(*_NODE_KINDS.values()):
            known = self._nodes.get(event.subject)
            if not known or known.state in ("retired", "revoked"):
                self._alarms.forget(event)
            elif event.kind not in {_NODE_KINDS.get(each.kind) for each in known.troubles}:
                self._find(event.kind, event.subject, event.name, "")

    def _of_refusals(self, db: Database) -> None:
        reasons, now = defaultdict[str, list[str]](list), self._now
        for node, reason, times in db.rows(
            "SELECT node, reason, sum(count) FROM refusal WHERE suspicious = 1"
            " AND hour BETWEEN ? AND ? AND time > ? GROUP BY 1, 2 ORDER BY 1, 2",
            *(int(now - QUIET_SECONDS - HOUR), int(now), now - QUIET_SECONDS),
        ):
            reasons[node].append(f"{reason} ({count(times, 'frame')})")
        for node, found in reasons.items():
            cause = f"Frames in the name of {node} were refused as suspicious: {', '.join(found)}."
            self._find("refusals", node, node, cause)
        for event in self._alarms.raised("refusals"):
            if event.subject not in reasons:
                self._find("refusals", event.subject, event.name, "")

    def _had_time_to_send(self, name: str, last_time: float, cadence: float) -> bool:
        node = self._nodes.get(name)
        if not node or node.state != "active" or self._is_clock_wrong:
            return False
        connected = min(self._listened(), self._now - (node.since or 0))
        overdue_at = last_time + max(silence.CADENCES * cadence, silence.LEAST_SECONDS)
        return (
            connected > max(cadence, silence.LEAST_SECONDS)
            and (node.last_seen or 0) > overdue_at
            and not {"backlog", "clock"} & {trouble.kind for trouble in node.troubles}
        )

    def _listened(self) -> float:
        return self._monotonic() - self._listening_since

    def _find(self, kind: str, subject: str, name: str, cause: str) -> None:
        text = one_line(cause or _ENDINGS[kind].format(name))
        self._alarms.observe(Event(kind, subject, bool(cause), self._now, text, name))
