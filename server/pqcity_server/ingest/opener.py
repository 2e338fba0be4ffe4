"""The first stage, on several threads: verifies frames, and turns their batches into columns."""

from collections.abc import Sequence

from msgspec import Struct

from pqcity_core.protocol.checkpoint import chained_in
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.opening import KnownKeys, Policy, Verified, VerifiedBatch, open_frame
from pqcity_core.protocol.records import Kind
from pqcity_core.shapes import Split, split_all

from ..listen.inbox import Arrival
from ..store.delivery import Delivery

RECORD_OVERHEAD = 200  # about what storing a record takes beside its body
MEMBER_BYTES = 50  # and what a chained checkpoint takes for each batch that it covers
_ENROLMENT = Type.HELLO.prefix, Type.ENROL.prefix
_READING = Kind.READING.value


class Opened(Struct, frozen=True):
    arrival: Arrival
    result: Verified | Exception | None  # None for a frame of enrolment, which has no keys yet
    delivery: Delivery | None = None
    size: int = 0  # about what storing it takes


def open_arrival(arrival: Arrival, known: KnownKeys, policy: Policy) -> Opened:
    """Never raises."""
    if arrival.frame.startswith(_ENROLMENT):
        return Opened(arrival, None)
    try:
        result = open_frame(arrival.frame, arrival.topic_node, known, policy)
        if type(result) is not VerifiedBatch or not (batch := result.batch):
            return Opened(arrival, result)
        origin, records = result.origin, batch.records
        bodies = [record.body for record in records if record.kind == _READING]
        readings: Sequence[Split | None] = split_all(bodies)
        payload, overhead = sum(map(len, bodies)), RECORD_OVERHEAD * len(records)
        if len(bodies) < len(records):
            splits = iter(readings)
            readings = [next(splits) if record.kind == _READING else None for record in records]
            payload = sum(len(record.body) for record in records)
            if checkpoint := chained_in(records[0]):
                overhead += MEMBER_BYTES * checkpoint.batches
        mode = "message" if result.seal else "channel"
        delivery = Delivery(
            origin.node, origin.identity, batch, result.merkle_root, result.seal, readings,
            (arrival.transport, mode, *origin.algorithms, *origin.backends),
            len(bodies), payload, len(arrival.frame), result.steps,
        )  # fmt: skip
        return Opened(arrival, result, delivery, payload + overhead)
    except Exception as error:
        return Opened(arrival, error)
