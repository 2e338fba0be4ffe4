"""What both ends of CoAP share (RFC 7252; blocks are RFC 7959, Echo and Request-Tag RFC 9175).

aiocoap reads and writes the messages, but its `Context` is not used. That keeps every request for
four minutes, answers a four-byte duplicate with the whole earlier response, reassembles without
bound, and does not time its retransmissions by the round trip.
"""

from typing import Any, TypeAlias

from aiocoap import ContentFormat, Message, OptionNumber, Type
from aiocoap.error import UnparsableMessage
from aiocoap.optiontypes import BlockOption

from .http import FRAMES_PATH

PATH = tuple(FRAMES_PATH.split("/")[1:])
MAX_DATAGRAM_BYTES = 1500
MAX_TOKEN_BYTES = 8
Block: TypeAlias = BlockOption.BlockwiseTuple
FIRST_BLOCK = Block(0, False, 6)  # of 1,024 bytes, so that a datagram fits IPv6's smallest packet
# aiocoap adds each unknown number that it reads to these tables, for good.
_NUMBERS = [
    (table := kind._value2member_map_, len(table)) for kind in (OptionNumber, ContentFormat)
]


def encode(kind: Type, id: int, token: bytes, **fields: Any) -> bytes:
    """`fields` are the code, the payload and the options."""
    message = Message(**fields)
    message.mtype, message.mid, message.token = kind, id, token
    return bytes(message.encode())


def decode(datagram: bytes) -> Message | None:
    """None if it is not CoAP."""
    try:
        message = Message.decode(datagram)
    except (UnparsableMessage, UnicodeDecodeError):
        return None
    finally:
        for table, known in _NUMBERS:
            while len(table) > known:
                table.popitem()
    return message if len(message.token) <= MAX_TOKEN_BYTES else None


def cut(body: bytes, block: Block) -> tuple[bytes, Block | None]:
    """One block of a body, and its option. A body that fits its first block needs no option."""
    end = block.start + block.size
    is_whole = not block.start and len(body) <= end
    return body[block.start : end], None if is_whole else block._replace(more=end < len(body))
