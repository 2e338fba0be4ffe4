"""The Merkle tree of RFC 6962, over SHA-256. All but `leaf_hashes` work on hashes."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256


def leaf_hashes(leaves: Iterable[bytes]) -> list[bytes]:
    return [sha256(b"\0" + leaf).digest() for leaf in leaves]


def root(level: list[bytes]) -> bytes:
    while len(level) > 1:
        level = _parents(level)
    return level[0]


def path(level: list[bytes], positions: Iterable[int]) -> list[bytes]:
    """The hashes that the leaves at `positions` need to reach the root, lowest level first."""
    known, siblings = set(positions), []
    while len(level) > 1:
        wanted = sorted({position ^ 1 for position in known} - known)
        siblings += [level[position] for position in wanted if position < len(level)]
        level, known = _parents(level), {position // 2 for position in known}
    return siblings


def root_from_path(
    known: Mapping[int, bytes], count: int, siblings: Sequence[bytes]
) -> bytes | None:
    """The root that a path leads to, or None if it does not fit a tree of `count` leaves."""
    if not known or min(known) < 0 or max(known) >= count:
        return None
    rest = list(reversed(siblings))
    while count > 1:
        parents = {}
        for left in sorted({position & ~1 for position in known}):
            pair = []
            for position in range(left, min(left + 2, count)):
                if position not in known and not (rest and len(rest[-1]) == 32):
                    return None
                pair.append(known.get(position) or rest.pop())
            (parents[left // 2],) = _parents(pair)
        known, count = parents, (count + 1) // 2
    return None if rest else known[0]


def _parents(level: list[bytes]) -> list[bytes]:
    """An odd node moves up as it is, which gives the same tree as the RFC's recursive split."""
    pairs = iter(level)
    parents = [sha256(b"\1" + a + b).digest() for a, b in zip(pairs, pairs, strict=False)]
    return parents + level[2 * len(parents) :]
