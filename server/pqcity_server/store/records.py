"""Records that are not readings. All are kept as they came; those that we understand also act."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.records import Kind, Record, SeriesInfo, Status

from ..config.selection import before_resets
from . import heartbeats, resends, rollups
from .acceptance import Acceptance
from .database import Database
from .names import Names
from .nodes import NodeRow
from .text import storable

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Place(NamedTuple):
    """Where a record is."""

    id: int
    node: NodeRow
    source: int
    batch: Batch


def store(
    db: Database, names: Names, acceptance: Acceptance, place: Place, record: Record, now: float
) -> None:
    db.insert("record", [(place.id, record.kind, record.series, record.body)])
    with suppress(*_UNREADABLE):
        if record.kind == Kind.SERIES:
            _describe(db, names, acceptance, place, record)
        elif record.kind == Kind.STATUS:
            status = msgspec.json.decode(record.body, type=Status)
            heartbeats.store(db, place.node.id, place.batch, status, now)


def _describe(
    db: Database, names: Names, acceptance: Acceptance, place: Place, record: Record
) -> None:
    id, batch = names.series(place.source, record.series), place.batch
    info = msgspec.json.decode(record.body, type=SeriesInfo)
    name, unit = storable(info.name), storable(info.unit)
    tag = acceptance.row_tag("series", place.node.name, batch.source, record.series, name, unit)
    if name and before_resets(batch.source)[1] > 1:
        resends.add_if_nameless(db, id)
    if changed := db.row(
        "UPDATE series_info SET name = ?, property = ?, unit = ?, latitude = ?, longitude = ?,"
        " sent_no_data = ?, tag = ?, epoch = ?, sequence = ?, statistic = coalesce(?, statistic)"
        " WHERE id = ? AND (epoch, sequence) <= (?, ?) RETURNING set_no_data",
        name,
        storable(info.property),
        unit,
        info.latitude,
        info.longitude,
        info.no_data,
        tag,
        batch.epoch,
        batch.sequence,
        storable(info.statistic),
        id,
        batch.epoch,
        batch.sequence,
    ):
        rollups.set_no_data(db, id, info.no_data if changed[0] is None else changed[0])
        names.described(place.source, batch.source)
