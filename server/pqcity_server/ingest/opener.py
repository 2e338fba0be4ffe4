"""The first stage, on several threads: verifies frames, and splits their readings for the store."""

from collections.abc import Container

from msgspec import Struct

from pqcity_core import native, shapes
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.checkpoint import chained_in
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.opening import (
    KnownKeys,
    Origin,
    Policy,
    Verified,
    VerifiedBatch,
    open_frame,
)
from pqcity_core.protocol.records import Kind

from ..listen.inbox import Arrival
from ..store.delivery import Delivery, Run, SplitBatches

RECORD_OVERHEAD = 200  # about what storing a record takes beside its body
MEMBER_BYTES = 50  # and what a chained checkpoint takes for each batch that it covers
_ENROLMENT = Type.HELLO.prefix, Type.ENROL.prefix
_READING = Kind.READING.value
_split_batch = native.find("split_batch")


class Opened(Struct, frozen=True):
    arrival: Arrival
    result: Verified | Exception | None  # None for a frame of enrolment, which has no keys yet
    delivery: Delivery | None = None
    size: int = 0  # about what storing it takes


class OpenedRun(Struct, frozen=True):
    """Frames whose batches the compiled core holds, one for each arrival."""

    origin: Origin
    arrivals: list[Arrival]
    run: Run
    size: int

    @classmethod
    def of(
        cls, origin: Origin, arrivals: list[Arrival], batches: SplitBatches, *, as_messages: bool
    ) -> "OpenedRun":
        profile = _profile(origin, arrivals[0], as_messages)
        run = Run(origin.node, origin.identity, profile, as_messages, batches)
        return cls(origin, arrivals, run, batches.size)

    def apart(self) -> list["OpenedRun"]:
        alone = [self.run.only([at]) for at in range(len(self.arrivals))]
        return [
            OpenedRun(self.origin, [arrival], run, run.batches.size)
            for arrival, run in zip(self.arrivals, alone, strict=True)
        ]


def open_arrival(
    arrival: Arrival, known: KnownKeys, policy: Policy, erased: Container[str]
) -> Opened | OpenedRun:
    """Never raises. `erased` are the nodes whose readings an erasure may bar."""
    if arrival.frame.startswith(_ENROLMENT):
        return Opened(arrival, None)
    try:
        result = open_frame(arrival.frame, arrival.topic_node, known, policy)
        if type(result) is not VerifiedBatch or not (batch := result.batch):
            return Opened(arrival, result)
        origin = result.origin
        is_usual = _split_batch and not (
            result.keep or result.timed_receipt or origin.node in erased
        )
        if is_usual and (split := _split_batch(result, len(arrival.frame), shapes.split)):
            return OpenedRun.of(origin, [arrival], split, as_messages=bool(result.seal))
        return _with_delivery(arrival, result, batch)
    except Exception as error:
        return Opened(arrival, error)


def _with_delivery(arrival: Arrival, result: VerifiedBatch, batch: Batch) -> Opened:
    origin, records = result.origin, batch.records
    bodies = [record.body for record in records if record.kind == _READING]
    splits = iter(shapes.split_all(bodies))
    delivery = Delivery(
        node=origin.node,
        identity=origin.identity,
        batch=batch,
        merkle_root=result.merkle_root,
        seal=result.seal,
        readings=[next(splits) if record.kind == _READING else None for record in records],
        profile=_profile(origin, arrival, bool(result.seal)),
        reading_count=len(bodies),
        payload_bytes=sum(len(record.body) for record in records),
        wire_bytes=len(arrival.frame),
        steps=result.steps,
    )
    overhead = RECORD_OVERHEAD * len(records)
    if checkpoint := chained_in(records[0]):
        overhead += MEMBER_BYTES * checkpoint.batches
    return Opened(arrival, result, delivery, delivery.payload_bytes + overhead)


def _profile(origin: Origin, arrival: Arrival, as_message: bool) -> tuple[str, ...]:
    mode = "message" if as_message else "channel"
    return arrival.transport, mode, *origin.algorithms, *origin.backends
