"""A move's part of a sync: where the server says that it is to be found, and what a node has heard.

An announcement travels inside the root-signed terms, which answer one nonce of one node.
"""

import re
from enum import StrEnum
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from .frames import encode
from .keys import Word
from .records import Count

ADDRESS_REPORT_BYTES = 40  # that a report may add to the limit of a signed sync
MAX_CERTIFICATE_CHARACTERS = 16_000
_LABEL = r"[A-Za-z0-9_-]{1,63}"
_NAME, _IPV6 = rf"{_LABEL}(?:\.{_LABEL})*\.?", r"[0-9A-Fa-f:.]{2,45}"
HOST = re.compile(rf"\A(?:{_NAME}|{_IPV6})\Z")
# With no account, query or fragment, so that a node posts to nothing but a path for frames.
URL = re.compile(rf"\Ahttps?://(?:{_NAME}|\[{_IPV6}\])(?::[0-9]{{1,5}})?(?:/[A-Za-z0-9_.~-]+)*\Z")


class BrokerAddress(Struct, array_like=True, frozen=True):
    host: Annotated[str, Meta(max_length=255, pattern=HOST.pattern)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    certificate: Annotated[str, Meta(max_length=MAX_CERTIFICATE_CHARACTERS)] | None = None


class Announcement(Struct, array_like=True, frozen=True):
    serial: Count  # under one root, a node takes no lower one than it holds
    url: Annotated[str, Meta(max_length=500, pattern=URL.pattern)]
    broker: BrokerAddress | None = None
    coap_port: Annotated[int, Meta(ge=0, le=65535)] = 0

    @property
    def id(self) -> bytes:
        return sha256(encode(self)).digest()[:8]


class Progress(StrEnum):
    WAITING = ""  # for the announced address to prove itself
    ARRIVED = "arrived"
    PINNED = "pinned"  # node.toml names another address


class AddressReport(Struct, array_like=True, frozen=True):
    """Of the announcement that a node holds, if any."""

    serial: Count = 0
    id: Annotated[bytes, Meta(max_length=8)] = b""
    progress: Word = ""  # a `Progress`
