"""An examination's part of a sync: the server asks for a node's log, or for its doctor's findings.

The request is in the root-signed terms. The answer goes only in a sync on a channel, so it is
sealed, and it is part of no proof.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from .keys import Id, Word

MAX_ANSWER_BYTES = 32_000
MAX_LOG_LINES = 1_000


class Subject(StrEnum):
    LOGS = "logs"
    DOCTOR = "doctor"


class Result(StrEnum):
    DONE = ""
    FAILED = "failed"  # the doctor found a fault
    UNFINISHED = "unfinished"  # the doctor was stopped; the text has its findings until then
    # With these there is no text.
    REFUSED = "refused"  # by node.toml
    TOO_OFTEN = "too-often"
    UNKNOWN = "unknown"  # the node's release has no such subject


class Request(Struct, array_like=True, frozen=True):
    id: Id
    subject: Word  # a `Subject`
    lines: Annotated[int, Meta(ge=1, le=MAX_LOG_LINES)] = MAX_LOG_LINES  # the last of the log


class Answer(Struct, array_like=True, frozen=True):
    id: Id  # of the request
    result: Word = ""  # a `Result`
    text: Annotated[bytes, Meta(max_length=MAX_ANSWER_BYTES)] = b""  # UTF-8
