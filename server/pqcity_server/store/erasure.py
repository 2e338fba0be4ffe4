"""Finds the readings within an erasure's scope, and removes them and all that was made of them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import structs

from pqcity_core.observation import interpret
from pqcity_core.overlay import FAR
from pqcity_core.protocol.limits import FIRST_HEARTBEAT, MAX_COUNT
from pqcity_core.protocol.records import Kind

from . import figures, overlays, troubles
from .acceptance import Acceptance
from .database import IDS_A_BATCH, Database
from .erased import ERASED, PartlyErased, load
from .readings import CURRENT, Rank
from .retention import DAY
from .rollups import HOUR
from .scope import BatchRank, Scope

READINGS_A_STEP = 2000
_SERIES = """SELECT s.id, s.source, o.name, s.series FROM series_info s
    JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node WHERE n.name = ?"""
_VERSIONS = f"""SELECT r.id, r.key, r.time, r.state, b.epoch, b.sequence FROM reading r
    JOIN batch b ON b.id = r.id / {IDS_A_BATCH} WHERE r.series_id = ? AND r.source = ?"""
_IN_HOURS = "WHERE series_id = ? AND hour > ? AND hour < ?"


class StoredSeries(NamedTuple):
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


class LateBatch(NamedTuple):
    rank: BatchRank
    time: float  # of its receipt
    readings: int


def late_batches(
    db: Database, node: str, below_epoch: int, rank: BatchRank, time: float
) -> list[LateBatch]:
    """The node's batches of readings that outrank `rank`, or that arrived from `time` on."""
    rows = db.rows(
        "SELECT epoch, sequence, time, readings FROM batch"
        " WHERE node = (SELECT id FROM node WHERE name = ?) AND epoch < ? AND readings > 0"
        " AND ((epoch, sequence) > (?, ?) OR time >= ?)",
        node,
        below_epoch,
        *rank,
        time,
    )
    return [LateBatch((epoch, sequence), at, readings) for epoch, sequence, at, readings in rows]


def newest_rank(db: Database, node: str, below_epoch: int = MAX_COUNT) -> BatchRank:
    """Of the node's batches of readings, stored or expired."""
    query = "SELECT expired_epoch, expired_sequence FROM node WHERE name = ? AND expired_epoch < ?"
    expired = db.row(query, node, below_epoch)
    stored = db.row(
        "SELECT epoch, sequence FROM batch WHERE node = (SELECT id FROM node WHERE name = ?)"
        " AND epoch < ? AND sequence < ? ORDER BY epoch DESC, sequence DESC LIMIT 1",
        node,
        below_epoch,
        FIRST_HEARTBEAT,
    )
    epoch, sequence = max(expired or (0, 0), stored or (0, 0))
    return epoch, sequence


def sources_of(db: Database, node: str) -> list[str]:
    """All that ever delivered. A source's row outlasts retention and erasure."""
    query = "SELECT o.name FROM source o JOIN node n ON n.id = o.node WHERE n.name = ?"
    return sorted(name for (name,) in db.rows(query, node))


def clock_offset(db: Database, node: str) -> float:
    """Seconds by which the node's clock was ahead of the server's, at its last heartbeat."""
    query = "SELECT clock_offset FROM nodes WHERE node = ? AND coalesce(clock_synced, 1) = 1"
    return db.value(query, node) or 0


def recorded(db: Database) -> list[bytes]:
    """The ledger's line for each erasure that has been carried out here to its end."""
    return [line for (line,) in db.rows("SELECT event FROM erasure")]


def record(db: Database, lines: Iterable[bytes]) -> None:
    db.insert("erasure", [(line,) for line in lines])


def series_in(db: Database, scope: Scope) -> list[StoredSeries]:
    rows = db.rows(f"{_SERIES} ORDER BY s.id", scope.node)
    return [StoredSeries(*row) for row in rows if scope.names(*row[2:])]


def as_stored(db: Database, scope: Scope) -> Scope:
    """Narrows the scope to the series that it takes something from, and adds what goes from outside
    its times. The root signs that too, so that it stays away when a node sends it again, and so
    that proofs admit its loss."""
    others, days, erased_from = set[Rank](), set[int](), []
    for series in series_in(db, scope):
        corrected = set() if scope.stored_after else {r.key for r in _not_current(db, series)}
        rows = _versions(db, series) if corrected else ()
        keys = {r.key for r in rows if r.key in corrected and scope.holds(r.time, r.rank[:2])}
        loses = scope.is_whole or expired_hours(db, scope, series) > 0
        for each in _versions(db, series):
            held, time = scope.holds(each.time, each.rank[:2]), each.time
            loses |= held
            if each.key in keys and not held:
                others.add(each.rank)
            if time is not None and (time >= scope.until if held else each.key in keys):
                days.add(int(time // DAY))
        if loses:
            erased_from.append((series.source, series.series))
    return structs.replace(
        scope,
        other_versions=tuple(sorted(others)),
        other_days=tuple(sorted(days)),
        erased_from=tuple(erased_from),
    )


def expired_hours(db: Database, scope: Scope, series: StoredSeries) -> int:
    """How many hours in the scope count readings that retention has removed. An erasure takes all
    that is left of those readings."""
    query = f"""SELECT count(*) FROM hourly h {_IN_HOURS} AND readings > (
        SELECT count(*) FROM reading r WHERE r.state = 1 AND r.series_id = h.series_id
        AND r.time >= h.hour AND r.time < h.hour + {HOUR})"""
    return int(db.value(query, series.id, *_hour_ends(scope)))


def _hours(db: Database, scope: Scope, series: StoredSeries) -> list[int]:
    rows = db.rows(f"SELECT hour FROM hourly {_IN_HOURS}", series.id, *_hour_ends(scope))
    return [hour for (hour,) in rows]


def _hour_ends(scope: Scope) -> tuple[float, float]:
    return -FAR if scope.since is None else scope.since - HOUR, scope.end


def versions_in(db: Database, scope: Scope, series: StoredSeries) -> Iterator[Version]:
    return (each for each in _versions(db, series) if scope.takes(each.time, each.rank))


def _versions(db: Database, series: StoredSeries) -> Iterator[Version]:
    after, page = "", f"{_VERSIONS} AND r.state = 1 AND r.key > ? ORDER BY r.key LIMIT ?"
    while rows := db.rows(page, series.id, series.source_id, after, READINGS_A_STEP):
        after = rows[-1][1]
        yield from map(Version._make, rows)
    yield from _not_current(db, series)


def _not_current(db: Database, series: StoredSeries) -> Iterator[Version]:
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
                changed = some + _promote(db, scope, series, {each.key for each in some})
                figures.rebuild(db, series.id, [v.time for v in changed if v.time is not None])
        count += sum(each.state == 1 for each in versions)
    for source in sorted({series.source_id for series in chosen}):
        with db.transaction(alone=True):
            _erase_derived_data(db, scope, [s for s in chosen if s.source_id == source], acceptance)
    return count


def _promote(db: Database, scope: Scope, series: StoredSeries, keys: set[str]) -> list[Version]:
    """Makes the latest version current, for each reading that has lost only its current one. That
    happens if a revoked card had corrected it, or if a version came while the erasure ran."""
    query = f"""{_VERSIONS} AND r.state != 1 AND r.key IN {{}} AND NOT EXISTS (
        SELECT 1 FROM reading c WHERE c.state = 1
        AND c.source = r.source AND c.key = r.key AND c.series_id = r.series_id)"""
    left = map(Version._make, db.among(query, list(keys), series.id, series.source_id)[0])
    ranked = sorted(left, key=lambda each: each.rank)
    latest = list({v.key: v for v in ranked if not scope.takes(v.time, v.rank)}.values())
    db.among(f"UPDATE reading SET state = {CURRENT} WHERE id IN {{}}", [v.id for v in latest])
    return latest


def _erase_derived_data(
    db: Database, scope: Scope, chosen: list[StoredSeries], acceptance: Acceptance
) -> None:
    """Of one source: what is not in `reading`, and what was made from it."""
    source = chosen[0].source_id
    others = db.rows(
        f"SELECT r.id, r.kind, r.series, b.epoch, b.sequence FROM record r JOIN batch b"
        f" ON b.id = r.id / {IDS_A_BATCH} WHERE b.source = ? AND r.kind IN (?, ?)",
        source,
        Kind.READING.value,
        Kind.SERIES.value,
    )
    named = {series.series for series in chosen}
    ids = [row[0] for row in others if row[2] in named and scope.holds(None, row[3:])]
    _erase_records(db, scope, ids, acceptance)
    for series in chosen:
        figures.rebuild(db, series.id, _hours(db, scope, series))
        if scope.is_whole:
            _forget_series(db, series)
    used = "SELECT shape FROM reading WHERE source = ? AND state {} 1"
    unused = f"id NOT IN ({used.format('=')} UNION {used.format('!=')})"
    db.change(f"DELETE FROM shape WHERE source = ? AND {unused}", source, source, source)
    # Frames that channels depend on hold readings and seeds, sealed. Nodes open new channels.
    db.change("DELETE FROM channel WHERE node = (SELECT node FROM source WHERE id = ?)", source)
    db.change("UPDATE forward SET refusal = ''")  # which may quote a reading
    troubles.erase(db, source, [series.id for series in chosen])
    db.set("erasures", str(int(db.setting("erasures") or 0) + 1))  # workers then drop their caches


def _forget_series(db: Database, series: StoredSeries) -> None:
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
        overlays.forget(db, series.id)


def _erase_records(db: Database, scope: Scope, ids: list[int], acceptance: Acceptance) -> None:
    """Each record's signed text is checked against the scope. Otherwise whoever edits a column
    could make an erasure take any reading."""
    by_batch: dict[int, list[int]] = {}
    for id in ids:
        by_batch.setdefault(id // IDS_A_BATCH, []).append(id % IDS_A_BATCH)
    for id, found in by_batch.items():
        if (batch := load(db, id)) and (
            positions := [n for n in found if _is_in_scope(scope, batch, n)]
        ):
            left, first = batch.without(positions, scope.node, acceptance), id * IDS_A_BATCH
            rows = [(first + at, ERASED, "", left.records[at].body) for at in positions]
            for table, column in (("reading", "id"), ("record", "id"), ("correction", "reading")):
                db.among(f"DELETE FROM {table} WHERE {column} IN {{}}", [row[0] for row in rows])
            db.insert("record", rows)
            db.change("UPDATE batch SET seed = ? WHERE id = ?", left.seed, id)


def _is_in_scope(scope: Scope, batch: PartlyErased, at: int) -> bool:
    record = batch.records[at]
    time = interpret(record.body).time if record.kind == Kind.READING else None
    rank = batch.epoch, batch.sequence
    return scope.names(batch.source, record.series) and (
        scope.takes(time, (*rank, at)) or scope.holds(None, rank)
    )
