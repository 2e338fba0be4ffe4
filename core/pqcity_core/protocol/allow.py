"""The `allow` lists of both sides: statuses, such as "standard", and names of algorithms."""

from collections.abc import Collection, Iterable

import pqcity_crypto as crypto

SOUND = ("standard", "candidate", "legacy")  # the statuses that may be allowed as a whole


def standard_entries(entries: Iterable[str]) -> tuple[str, ...]:
    """A config file's list, in the catalogue's spellings. Raises `ValueError`."""
    return tuple(map(_standard_entry, entries))


def allows(entries: Collection[str], row: crypto.Algorithm) -> bool:
    return row.status in entries or row.name in entries


def _standard_entry(entry: str) -> str:
    if entry in ("classical", "broken"):
        raise ValueError(f"allow: {entry} algorithms must be named one by one")
    try:
        return entry if entry in SOUND else crypto.algorithm(entry).name
    except crypto.CryptoError as error:
        raise ValueError(f"allow: {error}") from None
