"""Each node's state, and why it is in trouble. Listings, pages and notices all ask here."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from pqcity_core.protocol.frames import Reason

from ..store import Database, Row, heartbeats, marks
from ..store.rollups import HOUR
from .words import count, one_line, size, span

DAY = 24 * HOUR
STATES = ("active", "silent", "enrolled", "retired", "revoked")
SETTINGS_FILE = "node.toml"  # the source under which a node reports a mistake in that file
LOST_SECONDS = 7 * DAY  # for which a loss counts as trouble
FIRST_WORD_SECONDS = HOUR  # that a node may take from enrolment to its first sync
# Refusals that are a node's trouble: its kind, and for how long after the last one.
_REFUSALS = {
    Reason.CLONED.value: ("clone", DAY),
    Reason.REVOKED.value: ("revoked", HOUR),
    Reason.OVER_QUOTA.value: ("quota", HOUR),
}


class Trouble(NamedTuple):
    kind: str  # stays the same while the trouble lasts
    cause: str  # one line, whose figures may change
    since: float | None


class NodeHealth(Struct, gc=False):
    """The figures are those of the heartbeat at `last_heartbeat`."""

    id: int
    node: str
    label: str | None
    district: str | None
    state: str
    last_seen: float | None
    enrolled: float
    revoked: float | None
    retired: float | None
    kem: str | None
    signature: str | None
    device: str
    version: str | None
    last_heartbeat: float | None
    backlog: int | None
    backlog_age: float | None
    backlog_growth: int | None
    lost: int | None
    quarantined: int | None
    source_errors: str | None
    disk_free: int | None
    temperature: float | None
    clock_offset: float | None
    clock_synced: int | None
    refusal: str | None
    refused_at: float | None
    settings: str | None  # applied, pending or refused; None if the server gives it none
    settings_error: str | None
    settings_since: float | None
    since: float | None  # in its state
    errors: dict[str, str] = {}  # by source
    troubles: list[Trouble] = []  # the gravest first
    cause: str | None = None  # of the gravest


class _Began(NamedTuple):
    """Columns of `heartbeat`."""

    lost_at: float | None
    errors_since: float | None
    backlog_since: float | None
    quarantined_since: float | None
    clock_since: float | None
    disk_since: float | None


_COLUMNS = [
    f"n.{name}" if name in ("id", "district", "retired") else f"v.{name}"
    for name in NodeHealth.__struct_fields__[:-5]
]
_NODES = f"""SELECT {", ".join(_COLUMNS)}, t.since,
        coalesce(n.revoked, n.retired, CASE WHEN v.state = 'active' THEN n.active_since END,
            n.last_seen, n.enrolled),
        h.errors_by_source, h.{", h.".join(_Began._fields)}
    FROM nodes v JOIN node n ON n.name = v.node
    LEFT JOIN heartbeat h ON h.node = n.id LEFT JOIN node_settings t ON t.node = n.id"""
_ERRORS = len(_COLUMNS) + 2


def survey(db: Database, now: float, name: str | None = None) -> list[NodeHealth]:
    """Every node by name, or only the one that is named. A retired node has no troubles."""
    named = [] if name is None else [name]
    refusals, nodes = _refusals(db, now, named), []
    for row in db.rows(f"{_NODES} {'WHERE v.node = ?' * len(named)}", *named):
        node = NodeHealth(*row[:_ERRORS])
        if row[_ERRORS]:
            node.errors = msgspec.json.decode(row[_ERRORS])
        elif node.source_errors:  # stored by the first release
            node.errors = dict([node.source_errors.partition(": ")[::2]])
        if node.retired is None:
            node.troubles += _refused_frames(node, refusals.get(node.node, []))
        if node.retired is None and node.revoked is None:
            node.troubles += _of_link(node, now)
            if node.last_heartbeat is not None:
                node.troubles += _of_heartbeat(node, _Began(*row[_ERRORS + 1 :]), now)
        node.cause = node.troubles[0].cause if node.troubles else None
        nodes.append(node)
    return sorted(nodes, key=lambda node: node.node)


def _refusals(db: Database, now: float, named: list[str]) -> dict[str, list[Row]]:
    found = defaultdict[str, list[Row]](list)
    for node, reason, first, last, times in db.rows(
        "SELECT node, reason, min(time), max(time), sum(count) FROM refusal"
        f" WHERE hour BETWEEN ? AND ? AND reason IN {marks(list(_REFUSALS))}"
        f" {'AND node = ?' * len(named)} GROUP BY 1, 2 ORDER BY 2",
        *(int(now - DAY - HOUR), int(now + HOUR), *_REFUSALS, *named),
    ):
        kind, seconds = _REFUSALS[reason]
        if now - last < seconds:
            found[node].append((kind, first, times))
    return found


def _refused_frames(node: NodeHealth, refusals: list[Row]) -> Iterator[Trouble]:
    for kind, first, times in refusals:
        if kind == "revoked":
            who = "Revoked, but" if node.revoked else "A card that it replaced is"
            yield Trouble(kind, f"{who} still trying: {count(times, 'attempt')} in a day.", first)
        elif kind == "clone" and not node.revoked:
            yield Trouble(kind, "Two machines use its card. Enrol each under its own name.", first)
        elif not node.revoked:
            yield Trouble(kind, "It sends more than `node_gb_a_day` allows.", first)


def _of_link(node: NodeHealth, now: float) -> Iterator[Trouble]:
    """A refused node is silent too, but that is not the cause."""
    last = node.last_seen or node.enrolled
    if node.refusal:
        tried = f"It last tried {span(now - (node.refused_at or now))} ago."
        yield Trouble("pair", f"Refused: {one_line(node.refusal).rstrip('.')}. {tried}", last)
    elif node.state == "silent":
        yield Trouble("silent", f"Silent for {span(now - last)}. Check its power and link.", last)
    elif node.state == "enrolled" and now - last > FIRST_WORD_SECONDS:
        yield Trouble("silent", f"Enrolled {span(now - last)} ago, but has never run.", last)
    if node.settings == "refused":
        cause = f"It refused its settings: {one_line(node.settings_error or 'no reason given')}"
        yield Trouble("settings", cause, node.settings_since)


def _of_heartbeat(node: NodeHealth, began: _Began, now: float) -> Iterator[Trouble]:
    beat = node.last_heartbeat or now
    if mistake := node.errors.get(SETTINGS_FILE):
        cause = f"Its {SETTINGS_FILE} has a mistake: {one_line(mistake)}"
        yield Trouble("node.toml", cause, began.errors_since or beat)
    if failing := [source for source in node.errors if source != SETTINGS_FILE]:
        others = f" (and {count(len(failing) - 1, 'other')})" * (len(failing) > 1)
        cause = one_line(f"Source {failing[0]}{others}: {node.errors[failing[0]]}")
        yield Trouble("source", cause, began.errors_since or beat)
    if node.lost and now - (began.lost_at or beat) < LOST_SECONDS:
        cause = f"It has lost {count(node.lost, 'reading')}; `pqcity node status` says why."
        yield Trouble("lost", cause, began.lost_at or beat)
    if node.quarantined:
        cause = f"{count(node.quarantined, 'reading')} in quarantine; the node's log says why."
        yield Trouble("quarantined", cause, began.quarantined_since or beat)
    if node.backlog and heartbeats.is_behind(node.backlog, node.backlog_age):
        what = "A growing backlog" if (node.backlog_growth or 0) > 0 else "A backlog"
        oldest = f", the oldest {span(node.backlog_age)} old" if node.backlog_age else ""
        reported = f"as reported {span(now - beat)} ago"
        cause = f"{what} of {count(node.backlog, 'reading')}{oldest}, {reported}."
        yield Trouble("backlog", cause, began.backlog_since or beat)
    if node.clock_offset and heartbeats.is_clock_wrong(node.clock_offset, node.clock_synced):
        way = "ahead of" if node.clock_offset > 0 else "behind"
        cause = f"Its clock is {span(node.clock_offset)} {way} the server's."
        yield Trouble("clock", cause, began.clock_since or beat)
    if heartbeats.is_disk_low(node.disk_free):
        cause = f"Its disk has only {size(node.disk_free or 0)} free."
        yield Trouble("disk", cause, began.disk_since or beat)
