"""What is wrong with each node. A retired node has no troubles."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pqcity_core.protocol.frames import Reason

from ...store import Database, Row
from ...store.retention import DAY
from ...store.rollups import HOUR
from ...store.updates import State
from ..nodes import Node
from ..troubles import Trouble
from ..words import count, one_line, size, span
from .book import Book

SETTINGS_FILE = "node.toml"  # the source under which a node reports a mistake in that file
FLOOR = "allow"  # and the one under which it reports the server's algorithms that it rules out
LOST_SECONDS = 7 * DAY  # after the latest loss
STALE_SECONDS = 600  # a backlog of any size is trouble at this age
LARGE_BACKLOG, LARGE_SECONDS = 500, 60  # and a large one sooner
CLOCK_SECONDS = 300
LOW_DISK_BYTES = 200_000_000
MAKE_WAY_SECONDS = 60  # in which a running node that enrols again may still use its old card
# The kind of trouble that a suspicious refusal is, and for how long after the last one.
_REFUSED = {
    Reason.CLONED.value: ("clone", DAY),
    Reason.REVOKED.value: ("revoked", HOUR),
    Reason.OVER_QUOTA.value: ("quota", HOUR),
}
_FAILED_UPDATES = {State.RETURNED.value: "returned from", State.REFUSED.value: "refused"}
_OTHERWISE = "suspicious", HOUR
_NEVER_RUN = "SELECT id FROM node_silence WHERE has_run = 0 AND overdue = 1"


def find(db: Database, book: Book, nodes: Mapping[str, Node], now: float) -> Iterator[Trouble]:
    """Frames in the name of no node are the server's trouble."""
    yield from _of_refusals(db, nodes, now)
    never_run = {id for (id,) in db.rows(_NEVER_RUN)}
    for node in nodes.values():
        if node.state in ("retired", "revoked"):
            continue
        found = list(_of_link(node, node.id in never_run, now))
        if node.last_heartbeat is not None and node.state != "enrolled":
            found += _of_heartbeat(node, node.last_heartbeat, book, now)
        for trouble in found:
            trouble.node, trouble.node_label = node.node, node.label
            yield trouble


def is_behind(node: Node) -> bool:
    """A node whose clock is not set gives no age."""
    backlog, age = node.backlog or 0, node.backlog_age
    if backlog >= LARGE_BACKLOG:
        return age is None or age > LARGE_SECONDS
    return backlog > 0 and (age or 0) > STALE_SECONDS


def is_clock_wrong(node: Node) -> bool:
    """A synchronised clock that seems behind only shows that its heartbeat waited at the broker."""
    offset = node.clock_offset or 0
    return abs(offset) > CLOCK_SECONDS and not (node.clock_synced and offset < 0)


def is_moot(trouble: Trouble, nodes: Mapping[str, Node]) -> bool:
    """Whether it has ended only because its node was retired, revoked, replaced or refused."""
    if trouble.node is None:
        return False
    state = nodes[trouble.node].state if trouble.node in nodes else "retired"
    if trouble.kind in ("revoked", "suspicious"):
        return state == "retired"
    return state != "active" and (state != "silent" or trouble.kind == "silent")


def _of_refusals(db: Database, nodes: Mapping[str, Node], now: float) -> Iterator[Trouble]:
    recent = defaultdict[tuple[str, str], list[Row]](list)
    for name, reason, last, frames in db.rows(
        "SELECT node, reason, time, count FROM refusal WHERE suspicious = 1"
        " AND hour BETWEEN ? AND ? ORDER BY hour",
        int(now - DAY - HOUR),
        int(now),
    ):
        if now - last < _REFUSED.get(reason, _OTHERWISE)[1]:
            recent[name, reason].append((last, frames))
    for (name, reason), hours in recent.items():
        node, since, frames = nodes.get(name), hours[0][0], sum(frames for _, frames in hours)
        kind = _REFUSED.get(reason, _OTHERWISE)[0] if node else "suspicious"
        if node and (node.retired or (node.revoked and kind in ("clone", "quota"))):
            continue
        is_replaced = kind == "revoked" and node and not node.revoked
        if node and is_replaced and abs(hours[-1][0] - node.enrolled) < MAKE_WAY_SECONDS:
            continue
        cause = _refusal_cause(kind, node, reason, frames)
        trouble = Trouble(kind, cause, since, reason)
        if node:
            trouble.node, trouble.node_label = name, node.label
        yield trouble


def _refusal_cause(kind: str, node: Node | None, reason: str, frames: int) -> str:
    if kind == "clone":
        return "Two machines use its card. Enrol each under its own name."
    if kind == "quota":
        return "It sends more than `node_gb_a_day` allows."
    if kind == "revoked":
        who = "Revoked, but" if node and node.revoked else "A card that it replaced is"
        return f"{who} still trying: {count(frames, 'attempt')} lately."
    whose = "in its name" if node else "from no known node"
    return f"Refused as suspicious: {count(frames, 'frame')} {whose} lately ({reason})."


def _of_link(node: Node, has_never_run: bool, now: float) -> Iterator[Trouble]:
    """A refused node is silent too, but that is not the cause."""
    refused_at = node.refused_at or now
    is_of_an_earlier_card = node.state == "enrolled" and refused_at < node.enrolled
    if node.refusal and not is_of_an_earlier_card:
        yield Trouble("pair", f"Refused: {one_line(node.refusal).rstrip('.')}.", refused_at)
    elif node.state == "silent":
        yield Trouble("silent", "Silent. Check its power and link.", min(node.since, now))
    elif has_never_run:
        yield Trouble("silent", "Enrolled, but it has never run.", min(node.since, now))
    if node.settings == "refused":
        cause = (
            f"Its settings are not applied: {one_line(node.settings_error or 'no reason given')}"
        )
        yield Trouble("settings", cause, node.settings_since or now)
    if what := _FAILED_UPDATES.get(node.update_state or ""):
        version = node.update_version or ""
        cause = f"It {what} {version}: {node.update_reason or 'no reason given yet.'}"
        yield Trouble("update", cause, now, version)


def _of_heartbeat(node: Node, beat: float, book: Book, now: float) -> Iterator[Trouble]:
    if mistake := node.errors.get(SETTINGS_FILE):
        yield Trouble("node.toml", f"Its {SETTINGS_FILE} has a mistake: {one_line(mistake)}", beat)
    if ruled_out := node.errors.get(FLOOR):
        yield Trouble("settings", one_line(ruled_out), beat, subject=FLOOR)
    if failing := [source for source in node.errors if source not in (SETTINGS_FILE, FLOOR)]:
        others = f" (and {count(len(failing) - 1, 'other')})" * (len(failing) > 1)
        cause = one_line(f"Source {failing[0]}{others}: {node.errors[failing[0]]}")
        yield Trouble("source", cause, beat)
    if node.lost and now - (node.lost_at or beat) < LOST_SECONDS:
        why = "; `pqcity node status` on it says why"
        why = f". The latest cause: {one_line(node.loss).rstrip('.')}" if node.loss else why
        cause = f"It has lost {count(node.lost, 'reading')}{why}."
        yield Trouble("lost", cause, node.lost_at or beat)
    if node.quarantined:
        where = f"`pqcity server logs {node.node}`"
        cause = f"{count(node.quarantined, 'reading')} in quarantine; {where} says why."
        yield Trouble("quarantined", cause, beat)
    if is_behind(node):
        yield _of_backlog(node, beat, book.open.get(("backlog", "", node.node, None)))
    if is_clock_wrong(node):
        offset = node.clock_offset or 0
        way = "ahead of" if offset > 0 else "behind"
        yield Trouble("clock", f"Its clock is {span(offset)} {way} the server's.", beat)
    if node.disk_free is not None and node.disk_free < LOW_DISK_BYTES:
        yield Trouble("disk", f"Its disk has only {size(node.disk_free)} free.", beat)


def _of_backlog(node: Node, beat: float, held: Trouble | None) -> Trouble:
    """The first heartbeat after any outage shows one, so only a later one makes it an alarm."""
    is_growing = bool(held and beat != held.since and (node.backlog_growth or 0) > 0)
    what = "A growing backlog" if is_growing else "A backlog"
    oldest = f", the oldest {span(node.backlog_age)} old" if node.backlog_age else ""
    cause = f"{what} of {count(node.backlog or 0, 'reading')}{oldest}, at its last heartbeat."
    return Trouble("backlog", cause, beat, alarm=int(is_growing))
