"""What the ciphers of every back end refuse alike."""

from ..interface import CryptoError


class BadTag(CryptoError):
    def __str__(self) -> str:
        return "the ciphertext was altered, or sealed under another key"


def check_sizes(key: bytes, nonce: bytes) -> None:
    """The libraries would take a shorter key, and quietly run AES-128."""
    if len(key) != 32 or len(nonce) != 12:
        raise CryptoError("a cipher takes a key of 32 bytes and a nonce of 12")
