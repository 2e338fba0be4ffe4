"""The typed records that a batch holds."""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

from .frames import Reason, Refused
from .limits import MAX_COUNT, MAX_LABEL, MAX_RECORD_BYTES, MAX_RECORDS

NODE_SOURCE = ""  # the source of the records that the node itself makes
Label = Annotated[str, Meta(max_length=MAX_LABEL, pattern=r"\A[^\x00]*\Z")]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]


class Kind(IntEnum):
    READING = 1  # an observation's JSON, as its source wrote it
    SERIES = 2  # a `SeriesInfo`, as JSON
    STATUS = 3  # a `Status`, as JSON
    LISTED_CHECKPOINT = 4  # a list of `BatchId`, as MessagePack
    CHAINED_CHECKPOINT = 5  # a `Checkpoint`, as MessagePack
    FILLER = 6  # random bytes, in a trial message


class Record(Struct, array_like=True, frozen=True, gc=False):
    """`kind` is any small number, so that kinds from later releases pass through."""

    kind: Annotated[int, Meta(ge=0, le=255)]
    series: Annotated[str, Meta(max_length=MAX_LABEL)]  # and see `checked`
    body: Annotated[bytes, Meta(max_length=MAX_RECORD_BYTES)]


Records = Annotated[list[Record], Meta(min_length=1, max_length=MAX_RECORDS)]


def checked(records: list[Record]) -> list[Record]:
    """For records that were decoded. No series may hold a NUL, and one search of them all is far
    quicker than a pattern on each."""
    if "\0" in "".join([record.series for record in records]):
        raise Refused(Reason.BAD_BATCH)
    return records


class SeriesInfo(Struct, omit_defaults=True):
    name: str | None = None
    property: str | None = None
    unit: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    no_data: float | None = None  # a result that stands for a missing value, such as -9999
    statistic: str | None = None  # of each window, if its readings have an interval and a count


class Status(Struct, omit_defaults=True):
    """A heartbeat. What the node cannot read on its hardware is None."""

    version: str = ""
    interval: float | None = None  # seconds between heartbeats
    backlog: Count = 0  # readings not yet receipted
    backlog_age: float | None = None  # seconds
    quarantined: Count = 0
    lost: Count = 0
    bytes_sent: Count = 0
    source_errors: dict[str, str] = {}
    disk_free: Count | None = None  # bytes
    temperature: float | None = None  # °C
    throttled: Count | None = None  # the Pi firmware's bit mask
    clock: float | None = None  # what the node takes the time to be
    clock_synced: bool | None = None
    loss: str = ""  # the cause of the latest
