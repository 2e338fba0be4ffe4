"""A node fetches a release in pieces, on its channel.

So only an enrolled node gets any, and nobody on the way can spoil a download with a false piece.
"""

import os
from typing import Annotated

from msgspec import Meta, Struct

import pqcity_crypto as crypto

from .frames import Type, decode, encode, join, split
from .keys import DEFAULT_CIPHER, ZERO_NONCE, Id, Purpose, decrypt, derive
from .message import Keys
from .records import Count

MAX_PIECE_BYTES = 131_072
MAX_FILES = 24  # in one fetch, which then fits a datagram
PIECE_OVERHEAD = 256  # the most that a frame adds to its parts
SALT_BYTES = 16
MANIFEST = b""  # stands for the signed manifest, among the hashes of files

FileHash = Annotated[bytes, Meta(max_length=32)]


class Fetch(Struct, array_like=True, frozen=True):
    """Asks for the first file from `offset` on, and then the others, up to `length` in all."""

    release: Id
    files: Annotated[list[FileHash], Meta(min_length=1, max_length=MAX_FILES)]
    offset: Count
    length: Annotated[int, Meta(ge=1, le=MAX_PIECE_BYTES)]


class Piece(Struct, array_like=True, frozen=True):
    release: Id
    file: FileHash  # the first of the fetch
    offset: Count
    # Of each file in turn, still compressed. A part is empty if the release holds no more of it.
    parts: Annotated[list[bytes], Meta(max_length=MAX_FILES)] = []
    wait: Count = 0  # with no parts, seconds before the node should ask again
    withdrawn: bool = False  # the release is not offered to this node, which should sync


def seal_piece(piece: Piece, channel: Keys) -> bytes:
    salt, cipher = os.urandom(SALT_BYTES), crypto.cipher(DEFAULT_CIPHER)
    box = cipher.encrypt(_key(channel, salt), ZERO_NONCE, encode(piece), b"")
    return join(Type.PIECE, salt, box)


def open_piece(frame: bytes, channel: Keys) -> Piece:
    """Raises `Refused`."""
    salt, box = split(frame, Type.PIECE, 2)
    cipher = crypto.cipher(DEFAULT_CIPHER)
    return decode(decrypt(cipher, _key(channel, salt), ZERO_NONCE, box, b""), Piece)


def _key(channel: Keys, salt: bytes) -> bytes:
    return derive(channel.channel_data + channel.channel_receipt, Purpose.PIECE, salt)[0]
