"""Every algorithm. A set is: name, level, then the bytes of public key, secret key and output."""

from .row import Algorithm, Kind, Status

_Set = tuple[str, int, int, int, int]


def _family(
    kind: Kind, family: str, status: Status, reason: str, backends: str, *sets: _Set
) -> list[Algorithm]:
    rest = status, reason, tuple(backends.split())
    return [
        Algorithm(name, kind, family, level, public, secret, output, *rest, _varies(name))
        for name, level, public, secret, output in sets
    ]


def _varies(name: str) -> bool:
    return "Falcon" in name or "ECDSA" in name


def _hash_based(pattern: str) -> list[_Set]:
    sizes = {
        "128f": (1, 32, 64, 17088),
        "128s": (1, 32, 64, 7856),
        "192f": (3, 48, 96, 35664),
        "192s": (3, 48, 96, 16224),
        "256f": (5, 64, 128, 49856),
        "256s": (5, 64, 128, 29792),
    }
    return [(pattern.format(h, size), *sizes[size]) for h in ("SHA2", "SHAKE") for size in sizes]


PARTS = {
    "X-Wing": ("ML-KEM-768", "X25519", "SHA3-256", "SHAKE256"),
    "MLKEM1024-P384": ("ML-KEM-1024", "ECDH-P384", "SHA3-256", "SHAKE256"),
    "MLDSA65-Ed25519-SHA512": ("ML-DSA-65", "Ed25519", "SHA-512"),
    "MLDSA65-ECDSA-P256-SHA512": ("ML-DSA-65", "ECDSA-P256", "SHA-256", "SHA-512"),
    "MLDSA87-ECDSA-P384-SHA512": ("ML-DSA-87", "ECDSA-P384", "SHA-384", "SHA-512"),
}
"""The algorithms and hashes of which each hybrid is built."""

# fmt: off
_MCELIECE = {
    "348864": (1, 261120, 6492, 96),
    "460896": (3, 524160, 13608, 156),
    "6688128": (5, 1044992, 13932, 208),
    "6960119": (5, 1047319, 13948, 194),
    "8192128": (5, 1357824, 14120, 208),
}
_FRODO = {
    640: (1, 9616, 19888, 9720),
    976: (3, 15632, 31296, 15744),
    1344: (5, 21520, 43088, 21632),
}
_DILITHIUM = {2: (1312, 2528, 2420), 3: (1952, 4000, 3293), 5: (2592, 4864, 4595)}
_KYBER = "Round 3; replaced by the standard ML-KEM."
_CLASSICAL = "A baseline: a quantum computer breaks it."

ALGORITHMS: tuple[Algorithm, ...] = (
    *_family(
        "kem", "X-Wing", "standard",
        "ML-KEM-768 (FIPS 203) with X25519, combined as a CFRG draft says; safe if either holds.",
        "native cryptography",
        ("X-Wing", 3, 1216, 32, 1120),
    ),
    *_family(
        "kem", "ML-KEM", "standard", "FIPS 203.", "native pqclean",
        ("ML-KEM-512", 1, 800, 1632, 768),
    ),
    *_family(
        "kem", "ML-KEM", "standard", "FIPS 203.", "native cryptography pqclean",
        ("ML-KEM-768", 3, 1184, 2400, 1088),
        ("ML-KEM-1024", 5, 1568, 3168, 1568),
    ),
    *_family(
        "kem", "MLKEM1024-P384", "standard",
        "ML-KEM-1024 (FIPS 203) with P-384, combined as a CFRG draft says; safe if either holds.",
        "cryptography",
        ("MLKEM1024-P384", 5, 1665, 32, 1665),
    ),
    *_family(
        "kem", "HQC", "candidate",
        "Chosen by NIST; this is the version of 2025, and its code is a release candidate.",
        "hqc-kem",
        ("HQC-1", 1, 2241, 2321, 4433),
        ("HQC-3", 3, 4514, 4602, 8978),
        ("HQC-5", 5, 7237, 7333, 14421),
    ),
    *_family(
        "kem", "HQC", "candidate",
        "Chosen by NIST, but this 2023 version has a flaw that HQC-1, HQC-3 and HQC-5 mend.",
        "pqclean",
        ("HQC-128", 1, 2249, 2305, 4433),
        ("HQC-192", 3, 4522, 4586, 8978),
        ("HQC-256", 5, 7245, 7317, 14421),
    ),
    *_family(
        "kem", "Classic-McEliece", "candidate",
        "Long studied, but not chosen by NIST; very large public keys.", "pqclean-rs pqclean",
        *((f"Classic-McEliece-{n}{f}", *_MCELIECE[n]) for n in _MCELIECE for f in ("", "f")),
    ),
    *_family(
        "kem", "BIKE", "candidate",
        "Reached NIST's fourth round, where HQC was chosen instead.", "liboqs",
        ("BIKE-L1", 1, 1541, 5223, 1573),
        ("BIKE-L3", 3, 3083, 10105, 3115),
        ("BIKE-L5", 5, 5122, 16494, 5154),
    ),
    *_family(
        "kem", "FrodoKEM", "candidate",
        "Plain lattices, a cautious choice; this is the round-3 version, without salt.", "liboqs",
        *((f"FrodoKEM-{n}-{prg}", *_FRODO[n]) for n in _FRODO for prg in ("AES", "SHAKE")),
    ),
    *_family(
        "kem", "NTRU-Prime", "candidate",
        "Not chosen by NIST, but long used by OpenSSH.", "liboqs",
        ("sntrup761", 2, 1158, 1763, 1039),
    ),
    *_family(
        "kem", "NTRU", "legacy", "An unbroken round-3 finalist; NIST chose Kyber.", "pqclean-rs",
        ("NTRU-HPS-2048-509", 1, 699, 935, 699),
        ("NTRU-HPS-2048-677", 3, 930, 1234, 930),
        ("NTRU-HPS-4096-821", 5, 1230, 1590, 1230),
        ("NTRU-HPS-4096-1229", 5, 1842, 2366, 1842),
        ("NTRU-HRSS-701", 3, 1138, 1450, 1138),
        ("NTRU-HRSS-1373", 5, 2401, 2983, 2401),
    ),
    *_family(
        "kem", "Kyber", "legacy", _KYBER, "liboqs pqclean-rs",
        ("Kyber512-R3", 1, 800, 1632, 768),
    ),
    *_family(
        "kem", "Kyber", "legacy", _KYBER, "liboqs pqclean-rs pqc-kyber",
        ("Kyber768-R3", 3, 1184, 2400, 1088),
    ),
    *_family(
        "kem", "Kyber", "legacy", _KYBER, "liboqs pqclean-rs",
        ("Kyber1024-R3", 5, 1568, 3168, 1568),
    ),
    *_family(
        "kem", "Kyber", "broken",
        "Dropped from ML-KEM. The design stands, but its only code here leaks keys by KyberSlash.",
        "pqclean-rs",
        ("Kyber512-90s-R3", 1, 800, 1632, 768),
        ("Kyber768-90s-R3", 3, 1184, 2400, 1088),
        ("Kyber1024-90s-R3", 5, 1568, 3168, 1568),
    ),
    *_family("kem", "X25519", "classical", _CLASSICAL, "cryptography", ("X25519", 0, 32, 32, 32)),
    *_family(
        "kem", "ECDH", "classical", _CLASSICAL, "cryptography",
        ("ECDH-P256", 0, 65, 32, 65),
        ("ECDH-P384", 0, 97, 48, 97),
        ("ECDH-P521", 0, 133, 66, 133),
    ),
    *_family(
        "kem", "RSA", "classical", _CLASSICAL, "cryptography",
        ("RSA-3072-OAEP", 0, 384, 1796, 384),
    ),
    *_family(
        "signature", "ML-DSA", "standard", "FIPS 204.", "native cryptography pycryptodome pqclean",
        ("ML-DSA-44", 2, 1312, 2560, 2420),
        ("ML-DSA-65", 3, 1952, 4032, 3309),
        ("ML-DSA-87", 5, 2592, 4896, 4627),
    ),
    *_family(
        "signature", "Composite-ML-DSA", "standard",
        "ML-DSA (FIPS 204) with a curve, combined as an IETF draft says; safe if either holds.",
        "cryptography",
        ("MLDSA65-Ed25519-SHA512", 3, 1984, 64, 3373),
        ("MLDSA65-ECDSA-P256-SHA512", 3, 2017, 83, 3381),
        ("MLDSA87-ECDSA-P384-SHA512", 5, 2689, 96, 4731),
    ),
    *_family(
        "signature", "SLH-DSA", "standard", "FIPS 205.", "pycryptodome",
        *_hash_based("SLH-DSA-{}-{}"),
    ),
    *_family(
        "signature", "Falcon", "candidate",
        "Chosen by NIST, to become FN-DSA; this is the round-3 version.",
        "fn-dsa pqclean-rs pqclean",
        ("Falcon-512", 1, 897, 1281, 752),
        ("Falcon-1024", 5, 1793, 2305, 1462),
    ),
    *_family(
        "signature", "SPHINCS+", "legacy",
        "Unbroken, but replaced by the standard SLH-DSA; these are the simple sets.",
        "pqclean-rs pqclean",
        *_hash_based("SPHINCS+-{}-{}"),
    ),
    *_family(
        "signature", "Dilithium", "legacy",
        "Round 3; replaced by the standard ML-DSA.", "liboqs pqclean-rs",
        *((f"Dilithium{level}-R3", level, *sizes) for level, sizes in _DILITHIUM.items()),
    ),
    *_family(
        "signature", "Dilithium", "legacy",
        "Round 3 with AES in place of SHAKE; dropped from the standard ML-DSA.", "pqclean-rs",
        *((f"Dilithium{level}-AES-R3", level, *sizes) for level, sizes in _DILITHIUM.items()),
    ),
    *_family(
        "signature", "SQIsign", "candidate",
        "In round 3 of NIST's call for more signatures. Its signatures are malleable, and this "
        "code signs in variable time.",
        "sqisign-rs",
        ("SQIsign-I", 1, 83, 270, 200),
        ("SQIsign-III", 3, 129, 417, 306),
        ("SQIsign-V", 5, 169, 549, 406),
    ),
    *_family(
        "signature", "SNOVA", "candidate",
        "A round-2 set, since replaced, that the wedge attack leaves above its level.",
        "bouncycastle",
        ("SNOVA-24-5-4", 1, 1016, 48, 248),
        ("SNOVA-37-8-4", 3, 4112, 48, 376),
        ("SNOVA-49-11-3", 3, 6006, 48, 286),
        ("SNOVA-60-10-4", 5, 8016, 48, 576),
        ("SNOVA-66-15-3", 5, 15204, 48, 381),
    ),
    *_family(
        "signature", "SNOVA", "broken",
        "A round-2 set that the wedge attack (ePrint 2026/237) takes below its level.",
        "bouncycastle",
        ("SNOVA-25-8-3", 1, 2320, 48, 165),
        ("SNOVA-37-17-2", 1, 9842, 48, 124),
        ("SNOVA-24-5-5", 3, 1579, 48, 379),
        ("SNOVA-56-25-2", 3, 31266, 48, 178),
        ("SNOVA-29-6-5", 5, 2716, 48, 454),
        ("SNOVA-75-33-2", 5, 71890, 48, 232),
    ),
    *_family(
        "signature", "HAWK", "broken",
        "Withdrawn in July 2026 after a key-recovery attack.", "bouncycastle",
        ("HAWK-512", 1, 1024, 184, 555),
        ("HAWK-1024", 5, 2440, 360, 1221),
    ),
    *_family(
        "signature", "Rainbow", "broken",
        "Beullens's attack of 2022 recovers a level-1 key on a laptop.", "pqclean-rs",
        ("Rainbow-I-Classic", 1, 161600, 103648, 66),
        ("Rainbow-I-Circumzenithal", 1, 60192, 103648, 66),
        ("Rainbow-I-Compressed", 1, 60192, 64, 66),
        ("Rainbow-III-Classic", 3, 882080, 626048, 164),
        ("Rainbow-III-Circumzenithal", 3, 264608, 626048, 164),
        ("Rainbow-III-Compressed", 3, 264608, 64, 164),
        ("Rainbow-V-Classic", 5, 1930600, 1408736, 212),
        ("Rainbow-V-Circumzenithal", 5, 536136, 1408736, 212),
        ("Rainbow-V-Compressed", 5, 536136, 64, 212),
    ),
    *_family(
        "signature", "Ed25519", "classical", _CLASSICAL, "cryptography",
        ("Ed25519", 0, 32, 32, 64),
    ),
    *_family(
        "signature", "ECDSA", "classical", _CLASSICAL, "cryptography",
        ("ECDSA-P256", 0, 65, 32, 72),
        ("ECDSA-P384", 0, 97, 48, 104),
        ("ECDSA-P521", 0, 133, 66, 139),
    ),
    *_family(
        "signature", "RSA", "classical", _CLASSICAL, "cryptography",
        ("RSA-3072", 0, 384, 1796, 384),
    ),
    *_family(
        "cipher", "AES", "standard", "NIST SP 800-38D.", "native cryptography pycryptodome",
        ("AES-256-GCM", 5, 0, 32, 16),
    ),
    *_family(
        "cipher", "ChaCha20", "standard", "RFC 8439; suits processors without AES instructions.",
        "native cryptography pycryptodome",
        ("ChaCha20-Poly1305", 5, 0, 32, 16),
    ),
)
