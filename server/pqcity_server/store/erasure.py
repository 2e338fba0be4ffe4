"""Finds the readings within an erasure's scope, and removes them and all that was made of them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, structs

from pqcity_core.observation import interpret
from pqcity_core.protocol.limits import FIRST_HEARTBEAT
from pqcity_core.protocol.records import Kind

from . import rollups
from .acceptance import Acceptance
from .database import IDS_A_BATCH, Database
from .delivery import Delivery
from .erased import ERASED, PartlyErased, load
from .readings import Rank
from .retention import DAY
from .rollups import HOUR

READINGS_A_STEP = 2000
FAR = 1e18  # beyond every time
_SERIES = """SELECT s.id, s.source, o.name, s.series FROM series_info s
    JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node WHERE n.name = ?"""
_VERSIONS = f"""SELECT r.id, r.key, r.time, r.state, b.epoch, b.sequence FROM reading r
    JOIN batch b ON b.id = r.id / {IDS_A_BATCH} WHERE r.series_id = ? AND r.source = ?"""


class Scope(Struct, frozen=True, dict=True):
    """Which of a node's readings go, by their own times. `until` is left out."""

    node: str
    source: str | None
    series: str | None
    since: float | None
    until: float
    # If no end was asked for, `until` is the moment of erasure. Readings with a later time, or with
    # none, then go too if their batch ranks no higher than this, as all did that were stored.
    stored_through: tuple[int, int] | None
    # Versions that go whatever their time, since another version of their reading does.
    other_versions: tuple[Rank, ...] = ()
    other_days: tuple[int, ...] = ()  # since 1970, of all that went from outside those times

    def names(self, source: str, series: str) -> bool:
        return self.source in (None, source) and self.series in (None, series)

    def holds(self, time: float | None, rank: tuple[int, int]) -> bool:
        if self.since is not None and (time is None or time < self.since):
            return False
        stored = self.stored_through is not None and rank <= self.stored_through
        return stored or (time is not None and time < self.until)

    def takes(self, time: float | None, rank: Rank) -> bool:
        """Whether a version of a reading goes, if its source and series are named."""
        return self.holds(time, rank[:2]) or rank in self._other_versions

    @cached_property
    def _other_versions(self) -> frozenset[Rank]:
        return frozenset(self.other_versions)

    def meets(self, source: str | None, series: str | None, since: float, until: float) -> bool:
        """Whether it may have taken readings from this range."""
        pairs = (self.source, source), (self.series, series)
        if not all(None in pair or pair[0] == pair[1] for pair in pairs):
            return False
        if any(since < (day + 1) * DAY and day * DAY < until for day in self.other_days):
            return True
        return (self.since is None or self.since < until) and since < self.until

    def holds_name(self, rank: tuple[int, int]) -> bool:
        """A series' name goes only with the whole series."""
        return self.holds(None, rank)


class Series(NamedTuple):
    id: int
    source_id: int
    source: str
    series: str


class Version(NamedTuple):
    id: int
    key: str
    time: float | None
    state: int
    epoch: int
    sequence: int

    @property
    def rank(self) -> Rank:
        return self.epoch, self.sequence, self.id % IDS_A_BATCH


def withhold(delivery: Delivery, scopes: Sequence[Scope], acceptance: Acceptance) -> Delivery:
    """Erases before storing, so that what a node sends again does not come back."""
    batch, gone = delivery.batch, set[int]()
    rank = batch.epoch, batch.sequence
    for at, (record, split) in enumerate(zip(batch.records, delivery.readings, strict=True)):
        for scope in scopes:
            if scope.names(batch.source, record.series) and (
                (record.kind == Kind.READING and scope.takes(split and split[1], (*rank, at)))
                or (record.kind == Kind.SERIES and scope.holds_name(rank))
            ):
                gone.add(at)
    if not gone:
        return delivery
    batch = PartlyErased(*structs.astuple(batch)).without(gone, delivery.node, acceptance)
    readings = [None if at in gone else split for at, split in enumerate(delivery.readings)]
    return structs.replace(delivery, batch=batch, readings=readings)


def newest_rank(db: Database, node: str) -> tuple[int, int]:
    """Of the node's batches of readings, stored or expired."""
    expired = db.row("SELECT expired_epoch, expired_sequence FROM node WHERE name = ?", node)
    stored = db.row(
        "SELECT b.epoch, b.sequence FROM batch b JOIN node n ON n.id = b.node"
        " WHERE n.name = ? AND b.sequence < ? ORDER BY b.epoch DESC, b.sequence DESC LIMIT 1",
        *(node, FIRST_HEARTBEAT),
    )
    epoch, sequence = max(expired or (0, 0), stored or (0, 0))
    return epoch, sequence


def series_in(db: Database, scope: Scope) -> list[Series]:
    rows = db.rows(f"{_SERIES} ORDER BY s.id", scope.node)
    return [Series(*row) for row in rows if scope.names(*row[2:])]


def with_outliers(db: Database, scope: Scope) -> Scope:
    """Adds what goes from outside the scope's times. The root signs that too, so that it stays
    away when a node sends it again, and so that proofs admit its loss."""
    others, days = set[Rank](), set[int]()
    for series in series_in(db, scope):
        corrected = {each.key for each in _not_current(db, series)}
        rows = _versions(db, series) if corrected else ()
        keys = {r.key for r in rows if r.key in corrected and scope.holds(r.time, r.rank[:2])}
        for each in _versions(db, series):
            held, time = scope.holds(each.time, each.rank[:2]), each.time
            if each.key in keys and not held:
                others.add(each.rank)
            if time is not None and (time >= scope.until if held else each.key in keys):
                days.add(int(time // DAY))
    return structs.replace(
        scope, other_versions=tuple(sorted(others)), other_days=tuple(sorted(days))
    )


def versions_in(db: Database, scope: Scope, series: Series) -> Iterator[Version]:
    return (each for each in _versions(db, series) if scope.takes(each.time, each.rank))


def _versions(db: Database, series: Series) -> Iterator[Version]:
    after, page = "", f"{_VERSIONS} AND r.state = 1 AND r.key > ? ORDER BY r.key LIMIT ?"
    while rows := db.rows(page, series.id, series.source_id, after, READINGS_A_STEP):
        after = rows[-1][1]
        yield from map(Version._make, rows)
    yield from _not_current(db, series)


def _not_current(db: Database, series: Series) -> Iterator[Version]:
    return map(Version._make, db.rows(f"{_VERSIONS} AND r.state != 1", series.id, series.source_id))


def erase(db: Database, scope: Scope, acceptance: Acceptance) -> int:
    """A step at a time, so that ingest goes on. It can be run again after a crash.

    Returns how many current readings went.
    """
    with db.transaction(alone=True):  # every later commit knows of the scope
        chosen = series_in(db, scope)
    count = 0
    for series in chosen:
        # Superseded versions go first, so that none is ever left without a current one.
        versions = sorted(versions_in(db, scope, series), key=lambda v: (v.state == 1, v.id))
        for start in range(0, len(versions), READINGS_A_STEP):
            some = versions[start : start + READINGS_A_STEP]
            with db.transaction(alone=True):
                _erase_records(db, scope, [each.id for each in some], acceptance)
                rollups.rebuild(db, series.id, [v.time for v in some if v.time is not None])
        count += sum(each.state == 1 for each in versions)
    for source in sorted({series.source_id for series in chosen}):
        with db.transaction(alone=True):
            _erase_the_rest(db, scope, [s for s in chosen if s.source_id == source], acceptance)
    return count


def _erase_the_rest(
    db: Database, scope: Scope, chosen: list[Series], acceptance: Acceptance
) -> None:
    """Of one source: what is not in `reading`, and what was made from it."""
    source = chosen[0].source_id
    others = db.rows(
        f"SELECT r.id, r.kind, r.series, b.epoch, b.sequence FROM record r JOIN batch b"
        f" ON b.id = r.id / {IDS_A_BATCH} WHERE b.source = ? AND r.kind IN (?, ?)",
        *(source, Kind.READING.value, Kind.SERIES.value),
    )
    named = {series.series for series in chosen}
    ids = [row[0] for row in others if row[2] in named and scope.holds_name(row[3:])]
    _erase_records(db, scope, ids, acceptance)
    since = -FAR if scope.since is None else scope.since - HOUR
    for series in chosen:
        query = "SELECT hour FROM hourly WHERE series_id = ? AND hour > ? AND hour < ?"
        hours = db.rows(query, series.id, since, FAR if scope.stored_through else scope.until)
        rollups.rebuild(db, series.id, [hour for (hour,) in hours])
        if scope.since is None and scope.stored_through:
            _forget_series(db, series)
    used = "SELECT shape FROM reading WHERE source = ? AND state {} 1"
    unused = f"id NOT IN ({used.format('=')} UNION {used.format('!=')})"
    db.change(f"DELETE FROM shape WHERE source = ? AND {unused}", source, source, source)
    # Frames that channels depend on hold readings and seeds, sealed. Nodes open new channels.
    db.change("DELETE FROM channel WHERE node = (SELECT node FROM source WHERE id = ?)", source)
    db.change("UPDATE forward SET refusal = ''")  # which may quote a reading
    db.set("erasures", str(int(db.setting("erasures") or 0) + 1))  # workers then drop their caches


def _forget_series(db: Database, series: Series) -> None:
    held = "SELECT 1 FROM reading WHERE source = ? AND series_id = ? AND state {} 1 LIMIT 1"
    if any(db.row(held.format(test), series.source_id, series.id) for test in ("=", "!=")):
        db.change(
            "UPDATE series_info SET name = NULL, property = NULL, unit = NULL, latitude = NULL,"
            " longitude = NULL, sent_no_data = NULL WHERE id = ?",
            series.id,
        )
    else:  # no reading has come since
        db.change("UPDATE series_info SET line = NULL, line_rank = 0 WHERE line = ?", series.id)
        db.change("DELETE FROM series_info WHERE id = ?", series.id)


def _erase_records(db: Database, scope: Scope, ids: list[int], acceptance: Acceptance) -> None:
    """The signed text decides, or an edited column could turn an erasure on any reading."""
    by_batch: dict[int, list[int]] = {}
    for id in ids:
        by_batch.setdefault(id // IDS_A_BATCH, []).append(id % IDS_A_BATCH)
    for id, found in by_batch.items():
        if (batch := load(db, id)) and (positions := [n for n in found if _goes(scope, batch, n)]):
            left, first = batch.without(positions, scope.node, acceptance), id * IDS_A_BATCH
            rows = [(first + at, ERASED, "", left.records[at].body) for at in positions]
            for table, column in (("reading", "id"), ("record", "id"), ("correction", "reading")):
                db.among(f"DELETE FROM {table} WHERE {column} IN {{}}", [row[0] for row in rows])
            db.insert("record", rows)
            db.change("UPDATE batch SET seed = ? WHERE id = ?", left.seed, id)


def _goes(scope: Scope, batch: PartlyErased, at: int) -> bool:
    record = batch.records[at]
    time = interpret(record.body).time if record.kind == Kind.READING else None
    rank = batch.epoch, batch.sequence
    return scope.names(batch.source, record.series) and (
        scope.takes(time, (*rank, at)) or scope.holds_name(rank)
    )
