"""Every algorithm. A set is: name, level, then the bytes of public key, secret key and output."""

from .row import Algorithm, Kind, Status

_Set = tuple[str, int, int, int, int]


def _family(
    kind: Kind, family: str, status: Status, reason: str, backends: str, *sets: _Set
) -> list[Algorithm]:
    rest = status, reason, tuple(backends.split()), family in ("Falcon", "ECDSA")
    return [Algorithm(numbers[0], kind, family, *numbers[1:], *rest) for numbers in sets]


def _hash_based(pattern: str) -> list[_Set]:
    sizes = {
        "128f": (1, 32, 64, 17088), "128s": (1, 32, 64, 7856),
        "192f": (3, 48, 96, 35664), "192s": (3, 48, 96, 16224),
        "256f": (5, 64, 128, 49856), "256s": (5, 64, 128, 29792),
    }  # fmt: skip
    return [(pattern.format(h, size), *sizes[size]) for h in ("SHA2", "SHAKE") for size in sizes]


# fmt: off
_MCELIECE = {
    "348864": (1, 261120, 6492, 96),
    "460896": (3, 524160, 13608, 156),
    "6688128": (5, 1044992, 13932, 208),
    "6960119": (5, 1047319, 13948, 194),
    "8192128": (5, 1357824, 14120, 208),
}

ALGORITHMS: tuple[Algorithm, ...] = (
    *_family(
        "kem", "X-Wing", "standard",
        "ML-KEM-768 (FIPS 203) with X25519, combined as a CFRG draft says; safe if either holds.",
        "cryptography",
        ("X-Wing", 3, 1216, 32, 1120),
    ),
    *_family(
        "kem", "ML-KEM", "standard", "FIPS 203.", "pqclean",
        ("ML-KEM-512", 1, 800, 1632, 768),
    ),
    *_family(
        "kem", "ML-KEM", "standard", "FIPS 203.", "cryptography pqclean",
        ("ML-KEM-768", 3, 1184, 2400, 1088),
        ("ML-KEM-1024", 5, 1568, 3168, 1568),
    ),
    *_family(
        "kem", "HQC", "candidate", "Chosen by NIST; this is the 2023 version.", "pqclean",
        ("HQC-128", 1, 2249, 2305, 4433),
        ("HQC-192", 3, 4522, 4586, 8978),
        ("HQC-256", 5, 7245, 7317, 14421),
    ),
    *_family(
        "kem", "Classic-McEliece", "candidate",
        "Long studied, but not chosen by NIST; very large public keys.", "pqclean",
        *((f"Classic-McEliece-{n}{f}", *_MCELIECE[n]) for n in _MCELIECE for f in ("", "f")),
    ),
    *_family(
        "signature", "ML-DSA", "standard", "FIPS 204.", "cryptography pycryptodome pqclean",
        ("ML-DSA-44", 2, 1312, 2560, 2420),
        ("ML-DSA-65", 3, 1952, 4032, 3309),
        ("ML-DSA-87", 5, 2592, 4896, 4627),
    ),
    *_family(
        "signature", "SLH-DSA", "standard", "FIPS 205.", "pycryptodome",
        *_hash_based("SLH-DSA-{}-{}"),
    ),
    *_family(
        "signature", "Falcon", "candidate",
        "Chosen by NIST, to become FN-DSA; this is the round-3 version.", "pqclean",
        ("Falcon-512", 1, 897, 1281, 752),
        ("Falcon-1024", 5, 1793, 2305, 1462),
    ),
    *_family(
        "signature", "SPHINCS+", "legacy",
        "Unbroken, but replaced by the standard SLH-DSA; these are the simple sets.", "pqclean",
        *_hash_based("SPHINCS+-{}-{}"),
    ),
    *_family(
        "cipher", "AES", "standard", "NIST SP 800-38D.", "cryptography pycryptodome",
        ("AES-256-GCM", 5, 0, 32, 16),
    ),
    *_family(
        "cipher", "ChaCha20", "standard", "RFC 8439; suits processors without AES instructions.",
        "cryptography pycryptodome",
        ("ChaCha20-Poly1305", 5, 0, 32, 16),
    ),
)
