"""An update's part of a sync: what the server offers, and how far the node has come with it.

An offer only says what to fetch. Whether a release runs is decided by its own signature.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from .keys import Id, Word
from .records import Count

MAX_REASON_CHARACTERS = 300
UPDATE_REPORT_BYTES = 256  # that a report may add to the limit of a signed sync


class Stage(StrEnum):
    IDLE = ""
    # Why a node takes no update at all.
    NO_KEY = "no-key"
    NO_PACKAGE = "no-package"
    # What has become of an offer.
    FETCHING = "fetching"
    READY = "ready"  # it switches if the answer to this sync repeats the offer
    PROBATION = "probation"
    RETURNED = "returned"
    REFUSED = "refused"


FAILED = Stage.RETURNED, Stage.REFUSED


class UpdateOffer(Struct, array_like=True, frozen=True):
    version: Word
    release: Id  # the first bytes of its file's SHA-256
    attempt: Count  # a node that has failed tries again only under another


class UpdateReport(Struct, array_like=True, frozen=True, omit_defaults=True):
    architecture: Word
    version: Word  # that runs
    stage: Word = ""  # a `Stage`
    offer: UpdateOffer | None = None  # that the stage is about
    # Why it failed. A signed sync is not encrypted, and leaves this empty.
    reason: Annotated[str, Meta(max_length=MAX_REASON_CHARACTERS)] = ""
