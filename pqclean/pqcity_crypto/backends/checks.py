"""Checks of public keys that the reference implementations leave to their callers."""


def check_lattice_key(name: str, public: bytes) -> None:
    """The modulus check of FIPS 203, section 7.2: each 12-bit coefficient is below 3329."""
    if name.startswith(("ML-KEM", "Kyber")):
        pairs = (int.from_bytes(public[i : i + 3], "little") for i in range(0, len(public) - 32, 3))
        if any(pair & 0xFFF >= 3329 or pair >> 12 >= 3329 for pair in pairs):
            raise ValueError("a coefficient is out of range")
