"""The `allow` lists of both sides: statuses, such as "standard", and names of algorithms."""

from collections.abc import Collection, Iterable

import pqcity_crypto as crypto

SOUND = ("standard", "candidate", "legacy")  # the statuses that may be allowed as a whole
_SOUND_ROWS = {row.name: row for row in crypto.ALGORITHMS if row.status in SOUND}


def standard_entries(entries: Iterable[str]) -> tuple[str, ...]:
    """A config file's list, in the catalogue's spellings. Raises `ValueError`."""
    return tuple(map(_standard_entry, entries))


def allows(entries: Collection[str], row: crypto.Algorithm) -> bool:
    return row.status in entries or row.name in entries


def is_sound(name: str, kind: str) -> bool:
    """Whether a name from a peer is, exactly, one of this kind that is not classical or broken."""
    return name in _SOUND_ROWS and _SOUND_ROWS[name].kind == kind


def may_anchor(name: str, kind: str, entries: Collection[str]) -> bool:
    """Whether a root, an identity or an enrolment may take it up: sound, allowed and installed."""
    row = _SOUND_ROWS.get(name)
    return bool(row and row.kind == kind and allows(entries, row) and row.available)


def _standard_entry(entry: str) -> str:
    if entry in ("classical", "broken"):
        raise ValueError(f"allow: {entry} algorithms must be named one by one")
    try:
        return entry if entry in SOUND else crypto.algorithm(entry).name
    except crypto.CryptoError as error:
        raise ValueError(f"allow: {error}") from None
