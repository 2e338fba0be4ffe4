"""What each node said of its updates, its place in a roll-out, and the roll-outs that stopped."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from typing import NamedTuple

from pqcity_core.protocol.frames import decode, encode
from pqcity_core.protocol.update_report import UpdateReport

from .database import Database


class State(StrEnum):
    """The values of `update_state` in the view `nodes`, in the order of a roll-out."""

    WAITING = "waiting"
    FETCHING = "fetching"
    SWITCHING = "switching"
    PROBATION = "on probation"
    UPDATED = "updated"
    RETURNED = "returned"
    REFUSED = "refused"
    NO_RELEASE = "no release"
    NO_KEY = "no key pinned"
    UNABLE = "cannot update"


SWITCHED = State.SWITCHING, State.PROBATION, State.UPDATED


class Checkup(IntEnum):
    NOT_DUE = 0
    ASKED = 1
    PASSED = 2


class Place(NamedTuple):
    """A row of `node_update`."""

    version: str | None = None
    state: str | None = None
    reason: str | None = None
    offered: bytes | None = None
    attempt: int = 0
    turns: int = 0
    had_errors: int = 0
    checkup: int = Checkup.NOT_DUE


class NodeUpdate(NamedTuple):
    id: int
    name: str
    contact: str  # its state in the view `nodes`
    has_errors: bool
    report: UpdateReport | None
    place: Place

    @property
    def has_switched(self) -> bool:
        """In its turn, so that how it fares says something of the release."""
        return bool(self.place.offered) and self.place.state in SWITCHED

    @property
    def is_unwell(self) -> bool:
        """Whether it is silent, or a source has begun to fail since its turn came."""
        return self.contact != "active" or (self.has_errors and not self.place.had_errors)


class Stop(NamedTuple):
    node: str  # the first that returned
    reason: str


_PLACE = ", ".join(f"u.{column}" for column in Place._fields)
_NODES = f"""SELECT n.id, n.name, v.state, v.source_errors, r.report, u.node, {_PLACE}
FROM nodes v JOIN node n ON n.name = v.node
LEFT JOIN update_report r ON r.node = n.id AND r.identity = n.identity
LEFT JOIN node_update u ON u.node = n.id"""


def load(db: Database) -> list[NodeUpdate]:
    return [
        NodeUpdate(
            id,
            name,
            contact,
            bool(errors),
            report and decode(report, UpdateReport),
            Place(*place) if has_place else Place(),
        )
        for id, name, contact, errors, report, has_place, *place in db.rows(_NODES)
    ]


def any_wanted(db: Database) -> bool:
    return bool(db.row("SELECT 1 FROM node_update WHERE version IS NOT NULL LIMIT 1"))


def place_of(db: Database, name: str) -> Place:
    query = f"SELECT {_PLACE} FROM node_update u JOIN node n ON n.id = u.node WHERE n.name = ?"
    return Place(*db.row(query, name) or ())


def set_places(db: Database, places: Mapping[int, Place]) -> None:
    db.among("DELETE FROM node_update WHERE node IN {}", list(places))
    rows = [
        (node, *place._replace(state=place.state and str(place.state), checkup=int(place.checkup)))
        for node, place in places.items()
    ]
    db.insert(f"node_update (node, {', '.join(Place._fields)})", rows)


def last_report(db: Database, node: int) -> tuple[bytes | None, UpdateReport | None]:
    """With the id of the card that made it."""
    row = db.row("SELECT identity, report FROM update_report WHERE node = ?", node)
    return (row[0], decode(row[1], UpdateReport)) if row else (None, None)


def set_report(db: Database, node: int, identity: bytes, report: UpdateReport | None) -> None:
    db.change("DELETE FROM update_report WHERE node = ?", node)
    if report:
        db.insert("update_report", [(node, identity, encode(report))])


def stops(db: Database) -> dict[str, Stop]:
    """By version."""
    rows = db.rows("SELECT version, node, reason FROM rollout_stop")
    return {version: Stop(node, reason) for version, node, reason in rows}


def stop(db: Database, version: str, why: Stop) -> None:
    db.insert("rollout_stop", [(version, *why)], "ON CONFLICT DO NOTHING")


def explain_stop(db: Database, version: str, why: Stop) -> None:
    """A node gives its reason in a later sync than the one that stops the roll-out."""
    update = "UPDATE rollout_stop SET reason = ? WHERE version = ? AND node = ?"
    db.change(update, why.reason, version, why.node)


def lift_stop(db: Database, version: str) -> bool:
    return bool(db.change("DELETE FROM rollout_stop WHERE version = ?", version))
