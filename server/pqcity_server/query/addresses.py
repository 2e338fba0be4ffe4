"""How far each node has come with a move, and which nodes server.toml would strand."""

import shlex
from enum import StrEnum
from typing import NamedTuple

from pqcity_core.protocol.address import Progress

from ..config import ServerConfig
from ..config.announced import Announced
from ..store import Database
from ..store.addresses import TOO_OLD
from .words import count

NAMED = 3  # nodes in a line of cause
_NODES = """SELECT n.id, n.name, v.state, n.last_seen, a.enrolled_at, a.knows, a.serial,
        a.announcement, a.progress
    FROM node n JOIN node_address a ON a.node = n.id JOIN nodes v ON v.node = n.name
    WHERE n.revoked IS NULL AND n.retired IS NULL"""


class Stage(StrEnum):
    """Those that need the operator come first."""

    TOO_OLD = "too old"
    AHEAD = "holds a later move"
    PINNED = "pinned"
    NOT_HEARD = "not heard"
    HEARD = "heard"
    ARRIVED = "changed over"


class Follower(NamedTuple):
    id: int
    node: str
    state: str
    last_seen: float | None
    knows: str  # the address that it uses
    stage: Stage


def followers(db: Database, announced: Announced | None) -> list[Follower]:
    """Every node that is in service, by name."""
    found = [
        Follower(id, name, state, seen, knows, _stage(announced, enrolled_at, *report))
        for id, name, state, seen, enrolled_at, knows, *report in db.rows(_NODES)
    ]
    return sorted(found, key=lambda each: each.node)


def _stage(
    announced: Announced | None,
    enrolled_at: str,
    serial: int | None,
    id: bytes | None,
    progress: str | None,
) -> Stage:
    if announced and not id and not announced.is_news(enrolled_at):
        return Stage.ARRIVED
    if serial == TOO_OLD:
        return Stage.TOO_OLD
    if announced and id == announced.announcement.id:
        stages = {Progress.ARRIVED.value: Stage.ARRIVED, Progress.PINNED.value: Stage.PINNED}
        return stages.get(progress or "", Stage.HEARD)
    is_ahead = announced and (serial or 0) > announced.announcement.serial
    return Stage.AHEAD if is_ahead else Stage.NOT_HEARD


def trouble(db: Database, settings: ServerConfig, announced: Announced | None) -> str | None:
    address, query = settings.address, "SELECT 1 FROM node_address WHERE knows != ? LIMIT 1"
    if not db.row(query, address):
        return None
    elsewhere = [each for each in followers(db, announced) if each.knows != address]
    if announced and announced.address == address:
        stranded = [each for each in elsewhere if _is_stranded(each)]
        if not stranded:
            return None
        return (
            f"News of the move has not reached {_named(stranded)}. Keep the server reachable at "
            f"{stranded[0].knows} until it has; `pqcity server move` lists them."
        )
    if announced and elsewhere and all(each.knows == announced.address for each in elsewhere):
        return (
            f"Nodes have changed over to {announced.address}, but server.toml, and so each new "
            f"token, gives {address}. Change `host` and the ports, and restart the server. To move "
            f"again, then run `{_move_command(settings)}`."
        )
    if not elsewhere:
        return None
    if announced and (waiting := [each for each in elsewhere if each.stage is Stage.HEARD]):
        return (
            f"server.toml gives {address}, but {_named(waiting)} heard of a move to "
            f"{announced.address}. Set `host` and the ports to that, and restart the server."
        )
    return (
        f"server.toml gives {address}, but {_named(elsewhere)} will look for the server at "
        f"{elsewhere[0].knows}. Put that back, run `{_move_command(settings)}`, and change it once "
        "they have heard."
    )


def _move_command(settings: ServerConfig) -> str:
    """It names the broker, since `move` by itself keeps the broker's port."""
    words = ["pqcity", "server", "move", settings.url]
    if settings.broker_place:
        host, port = settings.broker_place
        words += ["--broker", f"[{host}]:{port}" if ":" in host else f"{host}:{port}"]
    return shlex.join(words)


def _is_stranded(node: Follower) -> bool:
    """A node that is too old to follow may have been given the address in its node.toml."""
    if node.stage is Stage.TOO_OLD:
        return node.state != "active"
    return node.stage in (Stage.NOT_HEARD, Stage.AHEAD)


def _named(nodes: list[Follower]) -> str:
    names = ", ".join(each.node for each in nodes[:NAMED]) + ", …" * (len(nodes) > NAMED)
    return f"{count(len(nodes), 'node')} ({names})"
