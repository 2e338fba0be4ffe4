"""What a proof shows, in either format. Format 1 leaves all that has a default unsaid."""

from typing import NamedTuple

from msgspec import Struct

from pqcity_crypto import PARTS

from ...overlay import Overlay
from ..batch import Leaf
from ..records import Label

HASHES = "SHA-256", "SHA-512"  # of fingerprints and Merkle trees; of what is signed


class Selection(Struct, array_like=True, frozen=True):
    """A range of one node's readings, by their own times. `until` is left out."""

    source: Label | None
    series: Label | None
    since: float
    until: float
    # Why the range may lack readings. With none, the root states that it has checked the node's
    # whole chain of checkpoints, and that these are all the current readings in the range.
    gaps: list[str] = []
    as_of: float | None = None  # when that chain's last checkpoint came; it shows nothing later


class ProvedReading(NamedTuple):
    leaf: Leaf
    algorithm: str  # with which the node signed
    received: float | None = None
    revoked: float | None = None  # when the card that delivered it was revoked
    name: str | None = None
    unit: str | None = None
    no_data: float | None = None
    overlay: Overlay = Overlay()  # what lay over its series as the proof was made


class Proved(NamedTuple):
    node: str
    readings: list[ProvedReading]
    roots: list[str]  # the algorithms of the roots on which it rests
    identities: list[str]  # and those of the node's identity keys
    countersigned: float | None = None  # when the root made the proof
    selection: Selection | None = None

    def algorithms(self) -> dict[str, list[str]]:
        """All on which the proof rests, by role. `parts` are those inside the hybrids."""
        signatures = sorted({each.algorithm for each in self.readings})
        names = *self.roots, *self.identities, *signatures
        return {
            "root": self.roots,
            "identity": self.identities,
            "signature": signatures,
            "hash": list(HASHES),
            "parts": sorted({part for name in names for part in PARTS.get(name, ())}),
        }
