"""The rows of new batches. Those of each table are one flat list of values, ready to bind.

`of_deliveries` is the reference. `of_runs` gives the same from the compiled core, with the hourly
sums worked out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pqcity_core import native

from . import records
from .acceptance import Acceptance
from .database import IDS_A_BATCH, Database, Row
from .delivery import Delivery, Run, SplitBatches, Steps
from .names import Names
from .nodes import NodeRow
from .shapes import Shapes

BATCH_COLUMNS = (
    "id",
    "node",
    "epoch",
    "sequence",
    "source",
    "seed",
    "tag",
    "payload_bytes",
    "wire_bytes",
    "profile",
    "records",
    "readings",
    "time",
    "elapsed",
)
# The values of all rows, end to end, and apart from them those of last columns that all share.
Table = tuple[list[Any], Row]
_CompiledRows = native.find("Rows")


@dataclass
class Rows:
    batches: Table = field(default_factory=lambda: ([], ()))
    roots: Table = field(default_factory=lambda: ([], ()))
    readings: Table = field(default_factory=lambda: ([], ()))  # with `readings.COLUMNS`
    timed: list[tuple[int, int, Steps]] = field(default_factory=list)  # a batch and its profile
    traffic: list[Row] = field(default_factory=list)  # the columns of `traffic` after the hour
    sources: set[int] = field(default_factory=set)
    shapes: set[int] = field(default_factory=set)

    def sums(self, no_data: Mapping[int, float], expired_until: float) -> list[Row] | None:
        """The rows to add to `hourly`, or None to have `rollups.add_readings` work them out."""
        return None


class RowBuilder(NamedTuple):
    """Inside the transaction. It makes the rows of sources, series and shapes on first use."""

    db: Database
    names: Names
    shapes: Shapes
    acceptance: Acceptance
    nodes: Mapping[str, NodeRow]
    profiles: Mapping[tuple[str, tuple[str, ...]], int]  # by a node's device and a batch's profile
    time: float
    elapsed: int

    def of_deliveries(self, deliveries: Sequence[Delivery], ids: Sequence[int]) -> Rows:
        """It also stores the records that are not readings."""
        rows = Rows()
        (batches, _), (roots, _) = rows.batches, rows.roots
        for id, each in zip(ids, deliveries, strict=True):
            batch, node = each.batch, self.nodes[each.node]
            source = self.names.source(node.id, batch.source)
            profile = self.profiles[node.device, each.profile]
            as_message = each.seal is not None
            accepted = id, each.node, each.merkle_root, self.time, self.elapsed, as_message
            tag = self.acceptance.tag(accepted, each.identity)
            sizes = each.reading_count, each.payload_bytes, each.wire_bytes
            batches += id, node.id, batch.epoch, batch.sequence, source, batch.seed, tag, *sizes[1:]
            batches += profile, len(batch.records), each.reading_count, self.time, self.elapsed
            roots += id, each.merkle_root
            rows.traffic.append((node.id, profile, 1, *sizes))
            if each.steps:
                rows.timed.append((id, profile, each.steps))
            self._sort_records(each, id * IDS_A_BATCH, source, rows)
        return rows

    def of_runs(self, runs: Sequence[Run], ids: Sequence[int]) -> Rows:
        placed = [
            _PlacedRun(
                node=run.node,
                node_id=self.nodes[run.node].id,
                identity=run.identity,
                profile=self.profiles[self.nodes[run.node].device, run.profile],
                batches=run.batches,
            )
            for run in runs
        ]
        shared = _Shared(
            time=self.time,
            elapsed=self.elapsed,
            tag_key=self.acceptance.newest_key,
            source_id=self.names.source,
            series_id=self.names.series,
            shape_id=self.shapes.id_of,
        )
        rows: Rows = _CompiledRows(placed, ids, shared)
        return rows

    def _sort_records(self, each: Delivery, first: int, source: int, rows: Rows) -> None:
        rows.sources.add(source)
        readings, _ = rows.readings
        for at, (record, split) in enumerate(zip(each.batch.records, each.readings, strict=True)):
            if not split:
                place = records.Place(first + at, self.nodes[each.node], source, each.batch)
                records.store(self.db, self.names, self.acceptance, place, record, self.time)
                continue
            key, time, value, zoneless, text, written, result, result_time = split
            series = self.names.series(source, record.series)
            shape = 0 if written is None else self.shapes.id_of(source, text)
            rows.shapes.add(shape)
            readings += first + at, source, series, key, time, value, shape, result
            readings += written, result_time, zoneless, "" if shape else text


class _PlacedRun(NamedTuple):
    node: str
    node_id: int
    identity: bytes
    profile: int
    batches: SplitBatches


@dataclass(repr=False)
class _Shared:
    time: float
    elapsed: int
    tag_key: bytes
    source_id: Callable[[int, str], int]
    series_id: Callable[[int, str], int]
    shape_id: Callable[[int, str], int]
