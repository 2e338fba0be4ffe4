"""What a node is, how it is doing, and what is known of its sources and its backlog."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, json

from ..store import Database
from .troubles import Trouble

STATES = ("active", "silent", "enrolled", "retired", "revoked")


class Node(Struct, gc=False):
    """The figures are those of the heartbeat at `last_heartbeat`."""

    id: int
    node: str
    label: str | None
    district: str | None
    state: str
    since: float  # in its state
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
    lost_at: float | None  # when `lost` last rose
    loss: str | None  # the latest cause, unless its release gives none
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
    settings_overridden: str | None  # the applied keys for which node.toml or a flag wins
    settings_since: float | None
    update_version: str | None  # that server.toml gives it
    update_state: str | None  # a `store.updates.State`
    update_reason: str | None
    errors: dict[str, str] = {}  # by source
    troubles: list[Trouble] = []  # the gravest first

    @property
    def cause(self) -> str | None:
        return self.troubles[0].cause if self.troubles else None

    @property
    def is_in_service(self) -> bool:
        return self.revoked is None and self.retired is None

    @property
    def update(self) -> str | None:
        """Such as `2.1.0 on probation`."""
        return self.update_state and f"{self.update_version} {self.update_state}"

    def words(self) -> Iterator[str | None]:
        """All by which a search finds it, besides its badges."""
        yield from (self.node, self.label, self.district, self.kem, self.signature)
        yield from (self.device, self.version, self.source_errors)


class Source(NamedTuple):
    source: str
    series: int
    last_time: float | None
    error: str | None


class Backlog(NamedTuple):
    """A quarter hour of a node's heartbeats."""

    start: int
    last: int
    peak: int


_NOT_IN_THE_VIEW = {
    "id": "n.id",
    "district": "n.district",
    "retired": "n.retired",
    "lost_at": "h.lost_at",
    "loss": "h.loss",
    "settings_since": "t.since",
    "settings_overridden": """(SELECT r.overridden FROM settings_report r
        WHERE r.node = n.id AND t.state = 'applied')""",
    "since": """coalesce(n.revoked, n.retired, CASE v.state WHEN 'active' THEN n.active_since
        WHEN 'enrolled' THEN n.enrolled END, n.last_seen)""",
    "errors": "h.errors_by_source",
}
_COLUMNS = [_NOT_IN_THE_VIEW.get(name, f"v.{name}") for name in Node.__struct_fields__[:-1]]
_NODES = f"""SELECT {", ".join(_COLUMNS)} FROM nodes v JOIN node n ON n.name = v.node
    LEFT JOIN heartbeat h ON h.node = n.id LEFT JOIN node_settings t ON t.node = n.id"""


def load(db: Database, troubles: Iterable[Trouble] = (), name: str | None = None) -> list[Node]:
    """Every node by name, or only the one that is named, each with its own of these `troubles`."""
    named, nodes = [] if name is None else [name], []
    own = defaultdict[str | None, list[Trouble]](list)
    for trouble in troubles:
        if trouble.about == "node":
            own[trouble.node].append(trouble)
    for *columns, errors in db.rows(f"{_NODES} {'WHERE v.node = ?' * len(named)}", *named):
        node = Node(*columns)
        if errors:
            node.errors = json.decode(errors)
        elif node.source_errors:  # stored by the first release
            node.errors = dict([node.source_errors.partition(": ")[::2]])
        node.troubles = own.get(node.node, [])
        nodes.append(node)
    return sorted(nodes, key=lambda node: node.node)


def sources(db: Database, node: Node) -> list[Source]:
    """Those that have delivered, and those that have only failed."""
    query = """SELECT s.source, count(*), max(t.measured)
        FROM series s JOIN series_status t ON t.series_id = s.id WHERE s.node = ? GROUP BY 1"""
    held = {name: rest for name, *rest in db.rows(query, node.node)}
    return [
        Source(name, series, last_time, node.errors.get(name))
        for name in sorted({*held, *node.errors})
        for series, last_time in [held.get(name, [0, None])]
    ]


def backlog_history(db: Database, node: Node) -> list[Backlog]:
    query = "SELECT time, backlog, peak FROM backlog_history WHERE node = ? ORDER BY time"
    return [Backlog(*row) for row in db.rows(query, node.id)]
