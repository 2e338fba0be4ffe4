"""What no single batch shows: rows that belong to none, batches that are gone whole, and tables
that disagree with `keys/`."""

import time
from collections.abc import Iterator

from ..control import erasures
from ..store import IDS_A_BATCH, Database, Row, arrivals, erasure
from ..store.progress import Progress
from ..store.rollups import HOUR
from . import overlays
from .findings import Finding
from .stored import Evidence

MIRROR_SECONDS = 1  # in which a command or a worker copies a change of the ledger
_STRAYS = f"""SELECT min(id), max(id), count(*) FROM {{}} r
    WHERE id < 0 OR NOT EXISTS (SELECT 1 FROM batch b WHERE b.id = r.id / {IDS_A_BATCH})
    GROUP BY id / {IDS_A_BATCH}"""
_DOUBLES = """SELECT min(id), max(id), key FROM reading WHERE state = 1 {}
    GROUP BY source, key, series_id HAVING count(*) > 1"""
_OF_NODE = "AND source IN (SELECT o.id FROM source o JOIN node n ON n.id = o.node WHERE n.name = ?)"
_SHORTFALLS = """SELECT n.name, sum(t.frames), sum(t.readings) FROM (
        SELECT node, frames, readings FROM traffic WHERE hour = ?
        UNION ALL SELECT node, -1, -readings FROM batch WHERE {}
    ) t LEFT JOIN node n ON n.id = t.node GROUP BY t.node, n.name HAVING sum(t.frames) > 0"""
SERIES = """SELECT n.name, o.name, s.series, s.name, s.unit, s.tag FROM series_info s
    JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node"""


def findings(evidence: Evidence) -> Iterator[Finding]:
    db, reached = evidence.db, Progress(evidence.folder).read()
    with db.snapshot():
        evidence.catch_up()
        if evidence.has_gone_back(reached):
            detail = "the database is an older copy, or lacks its newest batch; start the server"
            yield Finding("missing", None, None, None, detail)
        for table in ("reading", "record"):
            for rows in db.chunks(_STRAYS.format(table)):
                for first, last, count in rows:
                    yield Finding("added", None, first, last, f"{count} in no batch")
        yield from doubles(db)
        for rows in db.chunks(SERIES):
            for row in rows:
                if not is_named_by_node(evidence, row):
                    yield Finding("edited", row[0], None, None, f"the name or unit of {row[2]!r}")
        yield from _undone_erasures(evidence)
    yield from _shortfalls(evidence)
    yield from overlays.findings(evidence)
    if wrong := _unmirrored(evidence):
        time.sleep(MIRROR_SECONDS)
        for name in sorted(wrong & _unmirrored(evidence), key=str):
            yield Finding(
                "edited", name, None, None, "its card or its revocation is not the ledger's"
            )


def doubles(db: Database, node: str | None = None) -> Iterator[Finding]:
    """An index rules these out, but it can be dropped."""
    chunks = [db.rows(_DOUBLES.format(_OF_NODE), node)] if node else db.chunks(_DOUBLES.format(""))
    for rows in chunks:
        for first, last, key in rows:
            yield Finding("edited", None, first, last, f"two versions of {key!r} are current")


def is_named_by_node(evidence: Evidence, series: Row) -> bool:
    """`series` is a row of `SERIES`."""
    *facts, tag = series
    unnamed = facts[3:] == [None, None]
    return unnamed or evidence.ledger.acceptance.is_row_tag(tag, "series", *facts)


def _undone_erasures(evidence: Evidence) -> Iterator[Finding]:
    db, ledger = evidence.db, evidence.ledger
    for event in ledger.erasures:
        node = event.scope.node
        if not erasures.is_signed(event, evidence.roots):
            yield Finding("forged", node, None, None, "an erasure lacks the root's signature")
        scope, done = ledger.scopes[event.id], event.id in ledger.erasures_done
        for series in erasure.series_in(db, scope) if done else ():
            if ids := [each.id for each in erasure.versions_in(db, scope, series)]:
                yield Finding("added", node, min(ids), max(ids), "erased readings are back")


def _unmirrored(evidence: Evidence) -> set[str]:
    rows = evidence.db.rows("SELECT name, identity, revoked FROM node")
    evidence.ledger.refresh()
    cards = {name: (each[-1].id, each[-1].revoked) for name, each in evidence.ledger.cards.items()}
    return {name for name, *card in rows if cards.get(name) != tuple(card)}


def _shortfalls(evidence: Evidence) -> Iterator[Finding]:
    """Against the hourly counts. Nobody signs those, so a careful hand can mend them too."""
    db, hour = evidence.db, -HOUR
    while (hour := db.value("SELECT min(hour) FROM traffic WHERE hour > ?", hour)) is not None:
        if not isinstance(hour, int):
            yield Finding("edited", None, None, None, "the hourly counts are ill-formed")
            return
        with db.snapshot():
            evidence.catch_up()
            yield from _shortfall(db, hour) if hour > evidence.reached.expired_until else ()


def _shortfall(db: Database, hour: int) -> Iterator[Finding]:
    query = _SHORTFALLS.format(arrivals.between(hour, hour + HOUR))
    for node, batches, readings in db.rows(query, hour):
        when = time.strftime("%Y-%m-%d %H:00Z", time.gmtime(hour))
        detail = f"{batches} whole batches with {readings} readings, received in the hour {when}"
        yield Finding("removed", node, None, None, detail)
