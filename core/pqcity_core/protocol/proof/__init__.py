"""Proofs of readings. Checking one takes a root's fingerprint and nothing else."""

from ..limits import MAX_PROOF_BYTES
from . import format1, format2
from .links import MAGIC, Unproved
from .proved import Proved, ProvedReading, Selection

__all__ = ["MAGIC", "Proved", "ProvedReading", "Selection", "Unproved", "verify"]


def verify(data: bytes, fingerprint: bytes) -> Proved:
    """Raises `Unproved`. The fingerprint may be of any root in the proof's chain."""
    if not data.startswith(MAGIC) or len(data) > MAX_PROOF_BYTES:
        raise Unproved("it is not a file from `pqcity server prove`")
    if data.startswith(format2.PREFIX):
        return format2.verify(data, fingerprint)
    if data.startswith(format1.PREFIX):
        return format1.verify(data, fingerprint)
    raise Unproved("it is damaged, or in a later format, for which pqcity must be upgraded")
