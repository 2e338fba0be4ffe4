"""The Merkle tree of RFC 6962, over SHA-256."""

from collections.abc import Sequence
from hashlib import sha256


def root(leaves: Sequence[bytes]) -> bytes:
    level = _hash_leaves(leaves)
    while len(level) > 1:
        level = _parents(level)
    return level[0]


def path(leaves: Sequence[bytes], index: int) -> list[bytes]:
    """The siblings on the way from one leaf to the root."""
    level, siblings = _hash_leaves(leaves), []
    while len(level) > 1:
        if index ^ 1 < len(level):
            siblings.append(level[index ^ 1])
        level, index = _parents(level), index // 2
    return siblings


def climb(leaf: bytes, index: int, count: int, siblings: Sequence[bytes]) -> bytes | None:
    """The root that a path leads to, or None if it does not fit a tree of `count` leaves."""
    if not 0 <= index < count:
        return None
    (node,), rest = _hash_leaves([leaf]), list(reversed(siblings))
    while count > 1:
        if index ^ 1 < count:
            if not rest or len(rest[-1]) != len(node):
                return None
            (node,) = _parents([rest.pop(), node] if index & 1 else [node, rest.pop()])
        index, count = index // 2, (count + 1) // 2
    return None if rest else node


def _hash_leaves(leaves: Sequence[bytes]) -> list[bytes]:
    return [sha256(b"\0" + leaf).digest() for leaf in leaves]


def _parents(level: list[bytes]) -> list[bytes]:
    """An odd node moves up as it is, which gives the same tree as the RFC's recursive split."""
    pairs = iter(level)
    parents = [sha256(b"\1" + a + b).digest() for a, b in zip(pairs, pairs, strict=False)]
    return parents + level[2 * len(parents) :]
