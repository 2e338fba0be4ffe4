"""Reads a store of schema 1: its fleet as events of the ledger, and its rows into today's schema.

That release kept all in its database, so this is the one time that the database is believed.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress

from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.keys import Purpose
from pqcity_core.protocol.message import Header
from pqcity_core.protocol.roots import Certificate, Root
from pqcity_core.shapes import split_text

from ..control.clock import Clock
from ..control.events import Enrolled, Event, Invited, KemKeyMade, KemKeyRetired, NewStore, Revoked
from ..control.ledger import Ledger
from ..store import IDS_A_BATCH, Database, Row, retention, tables
from ..store.acceptance import Acceptance
from ..store.progress import Reached
from ..store.shapes import Shapes

log = logging.getLogger(__name__)
REPORT_SECONDS = 5
SAMPLE = 2000  # readings from each end of the store, to estimate its new size
_UNCHANGED = (
    "signing_key",
    "sync_nonce",
    "server_key",
    "source",
    "profile",
    "seal",
    "record",
    "correction",
    "hourly",
    "traffic",
    "step_time",
    "step_day",
    "refusal",
)
_WIDENED = ("node", "heartbeat")  # these have gained columns
_OUTLIVED = f"""SELECT n.id, n.name, o.name, s.series, r.key, b.epoch, b.sequence FROM reading r
    JOIN batch b ON b.id = r.id / {IDS_A_BATCH} JOIN series_info s ON s.id = r.series_id
    JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node
    WHERE r.state != 1 AND NOT EXISTS (
        SELECT 1 FROM reading c JOIN batch cb ON cb.id = c.id / {IDS_A_BATCH} WHERE c.state = 1
        AND (c.source, c.key, c.series_id) = (r.source, r.key, r.series_id)
        AND (cb.epoch, cb.sequence) >= (b.epoch, b.sequence)) ORDER BY b.epoch, b.sequence"""


def last_receipt(old: Database) -> float | None:
    received: float | None = old.value("SELECT time FROM frame ORDER BY id DESC LIMIT 1")
    return received


def saved_bytes(old: Database) -> int:
    """About how much less its readings take in today's schema."""
    query = f"SELECT source, key, json FROM reading ORDER BY id {{}} LIMIT {SAMPLE}"
    rows = old.rows(query.format("ASC")) + old.rows(query.format("DESC"))
    shapes = [(source, split_text(str(text), str(key))[0]) for source, key, text in set(rows)]
    repeated = sum(len(text) for _, text in shapes) - sum(len(text) for _, text in set(shapes))
    return int(old.value("SELECT count(*) FROM reading") * repeated / max(len(shapes), 1))


def fleet(old: Database, roots: list[Root]) -> Iterator[Event]:
    """A card counts only with a certificate from one of `roots`."""
    spent = {row[0]: row[1] for row in old.rows("SELECT used_by, id FROM invite")}
    for name, epoch, revoked, current, replaced, id, certificate, created in old.rows(
        "SELECT name, epoch, revoked, identity, enrolled, i.id, certificate, created"
        " FROM node JOIN identity i ON i.node = node.id ORDER BY node.id, i.id = identity, created"
    ):
        try:
            subject = decode(certificate, Certificate).check(roots, Purpose.CERTIFICATE)
        except Refused:
            subject = None
        if not subject or (subject.node, subject.identity.id) != (name, id):
            log.warning("%s has a card that the root did not certify. Enrol it again.", name)
            continue
        # The first card's epoch tells the audit which batches went to another server.
        first_epoch = min(epoch, int(created * 1000) - 1000)
        when = replaced if id == current else created
        yield Enrolled(when, name, subject.identity, spent.get(id) or id, 1, first_epoch)
        if id != current or revoked is not None:
            yield Revoked(revoked if id == current else replaced, name, id)
    for id, name, expires in old.rows("SELECT id, name, expires FROM invite WHERE used_by IS NULL"):
        yield Invited(min(time.time(), expires), name, id, expires)


def keys(old: Database, clock: Clock) -> Iterator[Event]:
    """The store's id and the KEM keys."""
    restored = float(old.setting("restored") or 0)
    store = bytes.fromhex(old.setting("store") or "")
    yield NewStore(restored, None, store, int(restored * 1000))
    query = "SELECT id, algorithm, created, retired FROM server_key WHERE kind = 'kem'"
    for id, algorithm, created, retired in old.rows(f"{query} AND erased IS NULL"):
        yield KemKeyMade(created, id, algorithm, clock.stamp_of(created))
        if retired is not None:
            yield KemKeyRetired(retired, id, clock.stamp_of(retired))


def convert(old: Database, new: Database, ledger: Ledger, clock: Clock) -> Reached:
    """`old` is in a snapshot, and `new` is an empty store of schema 2 in a transaction. It ends in
    today's schema, and every id stays."""
    reached = _copy(old, new, ledger, clock)
    new.migrate()
    return reached


def _copy(old: Database, new: Database, ledger: Ledger, clock: Clock) -> Reached:
    columns, acceptance = tables.schema(1), ledger.acceptance
    for name in (*_UNCHANGED, *_WIDENED):
        into = f"{name} ({columns[name].columns})" if name in _WIDENED else name
        for rows in old.chunks(f"SELECT {columns[name].columns} FROM {name}"):
            new.insert(into, rows)
    new.set("store", old.setting("store") or "")
    names = {row[0]: row[1] for row in old.rows("SELECT id, name FROM node")}
    _series(old, new, acceptance)
    _batches(old, new, ledger, clock, names)
    _readings(old, new)
    horizon, last = int(old.setting("pruned_before") or 0), new.value("SELECT max(id) FROM batch")
    new.skip_ids("batch", horizon)
    if not horizon:
        return Reached(last or 0)
    new.set("retention", "has removed readings")
    for rows in old.chunks("SELECT node, root FROM pruned"):
        retention.add_expired(new, acceptance, ((n, names.get(n), r, 0, 0) for n, r in rows))
    outlived = [(*r[:2], retention.reading_digest(*r[2:5]), *r[5:]) for r in new.rows(_OUTLIVED)]
    retention.add_expired(new, acceptance, outlived)
    oldest = new.value("SELECT time FROM batch ORDER BY id LIMIT 1")
    return Reached(last or 0, horizon, oldest or clock.now())


def _series(old: Database, new: Database, acceptance: Acceptance) -> None:
    columns = tables.schema(1)["stream"].columns
    own = ", ".join(f"s.{column}" for column in columns.split(", "))
    for rows in old.chunks(
        f"SELECT n.name, o.name, s.series, s.name, s.unit, {own} FROM stream s"
        " LEFT JOIN source o ON o.id = s.source LEFT JOIN node n ON n.id = o.node"
    ):
        tagged = [(*row[5:], acceptance.row_tag("series", *row[:5])) for row in rows]
        new.insert(f"series_info ({columns}, tag)", tagged)


def _batches(
    old: Database, new: Database, ledger: Ledger, clock: Clock, names: dict[int, str]
) -> None:
    """A channel's batch counts as from the card that signed the node's last message before it."""
    keys = {row[:2]: row[2] for row in old.rows("SELECT node, id, identity FROM signing_key")}
    cards = {node: ledger.cards[name][0].id for node, name in names.items() if name in ledger.cards}
    own = ", ".join(f"f.{column}" for column in tables.schema(1)["frame"].columns.split(", "))
    for rows in old.chunks(
        f"SELECT s.header, p.mode, {own} FROM frame f LEFT JOIN seal s ON s.frame = f.id"
        " LEFT JOIN profile p ON p.id = f.profile ORDER BY f.id"
    ):
        converted = []
        for header, mode, *row in rows:
            id, node, merkle_root, received = row[0], row[1], row[4], row[8]
            with suppress(Refused, KeyError, TypeError):
                cards[node] = keys[node, decode(header, Header).signing_key]
            stamp = clock.stamp_of(received)
            accepted = id, names.get(node, ""), merkle_root, received, stamp, mode == "message"
            tag = ledger.acceptance.tag(accepted, cards.get(node, b""))
            converted.append((*row[:9], stamp, tag, *row[9:]))
        new.insert("batch", converted)


def _readings(old: Database, new: Database) -> None:
    total, done, reported = old.value("SELECT count(*) FROM reading"), 0, -math.inf
    shapes = Shapes(new)
    query = "SELECT id, source, stream, key, time, value, zoneless, json, standing FROM reading"
    into = """reading (id, source, series_id, key, time, value, zoneless,
        shape, time_text, result_text, result_time_text, own_shape, state)"""
    for rows in old.chunks(f"{query} ORDER BY id"):
        converted: list[Row] = []
        for row in rows:
            text, *values = split_text(row[7], row[3])
            shape = 0 if values[0] is None else shapes.id_of(row[1], text)
            converted.append((*row[:7], shape, *values, "" if shape else text, row[8]))
        new.insert(into, converted)
        shapes.note_use({row[7] for row in converted}, rows[-1][0] // IDS_A_BATCH)
        done += len(rows)
        if time.monotonic() - reported >= REPORT_SECONDS or done == total:
            reported = time.monotonic()
            log.info(
                "upgrading the store: %d%%, %s of %s readings",
                100 * done // total,
                f"{done:,}",
                f"{total:,}",
            )
