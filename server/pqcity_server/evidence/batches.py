"""One stored batch against the count and Merkle root that its node signed.

A Merkle root covers the whole batch, so an edit to a reading's text is placed only within its
batch. It is placed exactly where the columns derived from the text disagree with it.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind, Record

from .findings import Finding
from .stored import Reading, StoredBatch

_DERIVED = ("observation_id", "time", "value", "zoneless")


def compare(
    batch: StoredBatch,
    readings: list[Reading],
    others: dict[int, Record],
    count: int,
    merkle_root: bytes,
) -> Iterator[Finding]:
    name, ids = batch.name, range(batch.first, batch.first + count)
    records = {id: record for id, record in others.items() if id in ids}
    for id in others.keys() - records.keys():
        yield Finding("added", name, id, id, f"a record beyond the {count} of its batch")
    for reading in readings:
        if reading.id not in ids or reading.id in records:
            detail = f"{describe(reading)} is not among the {count} records of its batch"
            yield Finding("added", name, reading.id, reading.id, detail)
            continue
        records[reading.id] = reading.record
        if wrong := _wrong_columns(batch, reading, records[reading.id].body):
            detail = f"{describe(reading)}: {', '.join(wrong)} and its JSON or batch disagree"
            yield Finding("edited", name, reading.id, reading.id, detail)
    for id, record in others.items():
        if record.kind == Kind.READING and _is_text(record.body):
            yield Finding("hidden", name, id, id, "a reading was moved out of the view")
    whose = f"the batch of source {batch.source_name!r}"
    if len(records) < count:
        for present, run in groupby(ids, records.__contains__):
            if not present:
                gone = list(run)
                detail = f"{len(gone)} of {count} in {whose}, so the rest cannot be checked"
                yield Finding("removed", name, gone[0], gone[-1], detail)
    elif batch.with_records(records).merkle_root() != merkle_root:
        detail = f"the text, series or order of {whose} is not as the node sent it"
        yield Finding("edited", name, ids[0], ids[-1], detail)
    elif (batch.records, batch.merkle_root, batch.source_node) != (count, merkle_root, batch.node):
        yield Finding("edited", name, ids[0], ids[-1], f"the node, count or Merkle root of {whose}")


def describe(reading: Reading) -> str:
    return f"observation {reading.key!r} of series {reading.series!r}"


def _wrong_columns(batch: StoredBatch, reading: Reading, text: bytes) -> list[str]:
    stored, facts = (reading.key, reading.time, reading.value, reading.zoneless), interpret(text)
    wrong = []
    if stored != facts:
        wrong = [name for name, a, b in zip(_DERIVED, stored, facts, strict=True) if a != b]
    if not batch.source == reading.source == reading.series_source:
        wrong.append("source")
    return wrong


def _is_text(body: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return "\0" not in body.decode()
    return False
