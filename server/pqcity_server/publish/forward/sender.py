"""What the four types of target share."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, Protocol

from msgspec import json, msgpack

from pqcity_core.errors import PqcityError

from ...query import feed
from ...query.readings import Reading
from ...store import IDS_A_BATCH
from .. import export

CONNECT_SECONDS = 10


class Failed(PqcityError):
    """The target may or may not have the readings, so they are sent again."""


class InternalError(Failed):
    """HTTP 500, which a target may answer to everything or to one reading alone."""


class AllRefused(Failed):
    """So the fault may be the URL's or the target's, and the readings wait."""


class Item(NamedTuple):
    reading: Reading
    entry: feed.Entry
    turn: int = 0  # of the series' overlay, if a change of that makes it go again

    @property
    def id(self) -> str:
        """The same whenever this version comes again, which the store's ids are not.

        A correction may bring back an earlier text, so its id also depends on its place in the
        node's batch, which the node keeps. Likewise, an overlay may bring back an earlier value.
        """
        r, entry = self.reading, self.entry
        place = (entry.merkle_root, r.id % IDS_A_BATCH) if entry.is_correction else None
        identity = r.series.node, r.series.source, r.series.series, r.observation_id, r.text, place
        overlay = (r.value, r.flag, r.mark_reason, self.turn) if r.is_overlaid or self.turn else ()
        return sha256(msgpack.encode((*identity, *overlay))).hexdigest()[:32]

    def json(self) -> bytes:
        return json.encode(export.json_object(self.reading) | {"id": self.id})


class Outcome(NamedTuple):
    items: Sequence[Item]
    refusal: str = ""  # why the target refused them, if it did


class Sender(Protocol):
    def send(self, items: Sequence[Item]) -> Iterator[Outcome]:
        """Accounts for the items in order. Any exception leaves the rest to be sent again."""

    def close(self) -> None:
        """The next `send` connects again."""


def escape(text: str, special: str) -> str:
    """Percent-encodes the `special` characters and all that cannot be printed, reversibly."""
    text = re.sub(r"%(?=[0-9a-fA-F]{2})", "%25", text)
    return "".join(
        c if c.isprintable() and c not in special else "%" + c.encode().hex("%").upper()
        for c in text
    )
