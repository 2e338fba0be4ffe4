"""The first stage, on several threads: verifies frames, and splits their readings for the store."""

from collections.abc import Container, Sequence

from msgspec import Struct, structs

from pqcity_core import native, shapes
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.checkpoint import chained_in
from pqcity_core.protocol.compact import CompactTicket
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.message import Seal
from pqcity_core.protocol.opening import (
    KnownKeys,
    Origin,
    Policy,
    Verified,
    VerifiedBatch,
    open_frame,
)
from pqcity_core.protocol.receipt import Ticket
from pqcity_core.protocol.records import Kind

from ..listen.inbox import Arrival
from ..store.delivery import Delivery, Run, SplitBatch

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
    """Frames whose batches the compiled core holds. Each has an arrival, a ticket and a batch."""

    origin: Origin
    arrivals: list[Arrival]
    tickets: Sequence[Ticket | CompactTicket]
    run: Run
    size: int

    @classmethod
    def of(
        cls,
        origin: Origin,
        arrivals: list[Arrival],
        tickets: Sequence[Ticket | CompactTicket],
        batches: list[SplitBatch],
        seal: Seal | None,
    ) -> "OpenedRun":
        run = Run(origin.node, origin.identity, _profile(origin, arrivals[0], seal), seal, batches)
        return cls(origin, arrivals, tickets, run, size_of(batches))

    def apart(self) -> list["OpenedRun"]:
        return [
            OpenedRun(
                self.origin,
                [arrival],
                [ticket],
                structs.replace(self.run, batches=[batch]),
                size_of([batch]),
            )
            for arrival, ticket, batch in zip(
                self.arrivals, self.tickets, self.run.batches, strict=True
            )
        ]


def size_of(batches: list[SplitBatch]) -> int:
    return sum([each.payload_bytes + RECORD_OVERHEAD * each.count for each in batches])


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
        if _split_batch and not (
            result.keep or result.timed_receipt or result.origin.node in erased
        ):
            framing = result.merkle_root, len(arrival.frame), result.steps
            if split := _split_batch(batch, *framing, shapes.split):
                return OpenedRun.of(result.origin, [arrival], [result.ticket], [split], result.seal)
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
        profile=_profile(origin, arrival, result.seal),
        reading_count=len(bodies),
        payload_bytes=sum(len(record.body) for record in records),
        wire_bytes=len(arrival.frame),
        steps=result.steps,
    )
    overhead = RECORD_OVERHEAD * len(records)
    if checkpoint := chained_in(records[0]):
        overhead += MEMBER_BYTES * checkpoint.batches
    return Opened(arrival, result, delivery, delivery.payload_bytes + overhead)


def _profile(origin: Origin, arrival: Arrival, seal: Seal | None) -> tuple[str, ...]:
    mode = "message" if seal else "channel"
    return arrival.transport, mode, *origin.algorithms, *origin.backends
