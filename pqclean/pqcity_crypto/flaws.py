"""Published advisories against the implementations in the table."""

from collections.abc import Iterable
from typing import NamedTuple


class Advisory(NamedTuple):
    id: str
    summary: str
    backend: str
    algorithms: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.id} in the back end {self.backend}: {self.summary}"


_HQC_2023 = ("HQC-128", "HQC-192", "HQC-256")
SUCCESSORS = dict(zip(_HQC_2023, ("HQC-1", "HQC-3", "HQC-5"), strict=True))
"""What to move to from an algorithm whose every back end has an advisory."""
_KYBER = tuple(f"Kyber{size}{variant}-R3" for size in (512, 768, 1024) for variant in ("", "-90s"))
_KYBER_SLASH = "the time that a division takes can reveal the secret key."

ADVISORIES = (
    Advisory(
        "CVE-2025-48946",
        "many invalid ciphertexts share one rejection secret, a flaw of HQC's 2023 design.",
        "pqclean",
        _HQC_2023,
    ),
    Advisory(
        "CVE-2025-52473",
        "compiled by Clang, it branches on the secret key. pqcrypto's x86-64 wheel uses GCC.",
        "pqclean",
        _HQC_2023,
    ),
    Advisory("KyberSlash", _KYBER_SLASH, "pqclean-rs", _KYBER),
    Advisory("RUSTSEC-2023-0079 (KyberSlash)", _KYBER_SLASH, "pqc-kyber", ("Kyber768-R3",)),
)


def against(name: str, backend: str) -> tuple[Advisory, ...]:
    return tuple(a for a in ADVISORIES if a.backend == backend and name in a.algorithms)


def flawed_last(name: str, backends: Iterable[str]) -> tuple[str, ...]:
    """The same order, except that back ends with an advisory come after all the others."""
    return tuple(sorted(backends, key=lambda backend: bool(against(name, backend))))
