"""Where a larger parameter set measures faster than a smaller one of its series, and why."""

import re
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from ..studies.folder import Measurements
from ..studies.rows import Primitive
from .figures import Figure, figure

UNEXPLAINED = "No cause is known: measure again, and compare the instruction counts."
# Each cause covers the cases that its pattern matches in "LARGER SMALLER OPERATION".
_CAUSES = {
    r"256s \S+(192s (keygen|sign)|128s keygen)": (
        "The 256s sets of SLH-DSA and SPHINCS+ have lower trees (FIPS 205, table 2). A key takes "
        "256 times 67 hash chains, against 512 times 51 for 192s and 512 times 35 for 128s, and a "
        "signature builds 8 such trees against 7."
    ),
    r"P521 \S+P384": (
        "P-521's prime is one less than a power of two, so products are cheap to reduce. On "
        "x86-64, OpenSSL spends three times as many instructions on that for P-384."
    ),
    r"SNOVA-\S*(\d) SNOVA-\S*(?!\1)\d ": (
        "SNOVA sets with different last numbers are not one series: that is the size of their "
        "matrices, and a set with larger matrices needs far fewer variables."
    ),
    r"(ML-DSA-87 ML-DSA-65|Dilithium5\S+ Dilithium3\S+) sign": (
        "ML-DSA-87 and Dilithium5 take 3.85 attempts for a signature on average, against 5.1 for "
        "the set below (FIPS 204, table 1)."
    ),
    r"McEliece-\d+ \S+ keygen": (
        "McEliece's key generation starts again at random, so the mean of a few runs is luck."
    ),
}


class Inversion(NamedTuple):
    larger: Figure
    smaller: Figure
    cause: str


def inversions(data: Measurements) -> Iterator[Inversion]:
    series: dict[tuple[str, ...], list[Primitive]] = {}
    for row in data.good(Primitive):
        name = re.sub(r"\d+|-(I|III|V)\b", "", row.algorithm)
        series.setdefault((row.device, name, row.backend, row.operation), []).append(row)
    for rows in series.values():
        for large, small in permutations(rows, 2):
            if _size(large) > _size(small) and figure(large).below(figure(small)):
                case = f"{large.algorithm} {small.algorithm} {large.operation}"
                known = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, case))
                yield Inversion(figure(large), figure(small), next(known, UNEXPLAINED))


def _size(row: Primitive) -> tuple[int, int]:
    """Classical algorithms have no level, so their keys tell them apart."""
    return row.level, 0 if row.level else row.public_bytes or 0
