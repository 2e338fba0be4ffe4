"""The one-time token that a technician carries from the server to a node."""

import base64
import hashlib

from msgspec import Struct

from ..errors import PqcityError
from .frames import Refused, decode, encode
from .keys import Digest, Purpose
from .limits import MAX_TOKEN_CHARACTERS

PREFIX = "pqcity1-"


def invite_id(secret: bytes) -> bytes:
    """All that the server stores of a token. It names the invite and cannot spend it."""
    return hashlib.sha256(Purpose.INVITE.value + secret).digest()


class Token(Struct, array_like=True, frozen=True):
    url: str
    root: Digest
    secret: Digest

    def __repr__(self) -> str:
        return f"Token({self.url})"

    def text(self) -> str:
        body = encode(self)
        return PREFIX + base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Token":
        """White space is ignored, since mail and terminals fold long lines."""
        text = "".join(text.split())
        if len(text) > MAX_TOKEN_CHARACTERS or not text.startswith(PREFIX):
            raise PqcityError(
                f"That is not a token: one starts with {PREFIX}. `pqcity server invite` makes them."
            )
        try:
            data = base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "==")
            if data[-4:] == _checksum(data[:-4]):
                return decode(data[:-4], cls)
        except (ValueError, Refused):
            pass
        raise PqcityError("The token is cut short or mistyped. Copy it again, whole.")


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:4]
