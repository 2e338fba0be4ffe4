"""The server's side of CoAP. It takes datagrams and the time, and has no socket.

Anybody can forge a datagram's sender. So each request draws at most one response, and that is no
longer than the request unless the request holds an Echo that was lately sent to its address.
"""

import hmac
import os
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import count
from threading import RLock
from typing import Any, NamedTuple

from aiocoap import Code, Message, OptionNumber, Type

from ..protocol.limits import MAX_FRAME_BYTES
from . import coap

ECHO_BYTES = 8  # so that a challenge is no longer than the shortest request for frames
ECHO_SECONDS = 120  # an Echo holds for this long at least, and twice as long at most
KEPT_SECONDS = 120  # after an exchange's last request
KEPT_BYTES = 64_000_000  # of all exchanges; past it, those that have been idle longest go
EXCHANGE_OVERHEAD = 4000  # what an empty one is charged
MAX_OPTIONS = 16
_UNDERSTOOD = {
    OptionNumber.URI_HOST,
    OptionNumber.URI_PORT,
    OptionNumber.URI_PATH,
    OptionNumber.ACCEPT,
    OptionNumber.BLOCK1,
    OptionNumber.BLOCK2,
}
Address = tuple[str, int]
# Takes a frame, its sender's host if an Echo has confirmed it, and what to call with the answer.
# False if there is no room for the frame.
OnFrame = Callable[[bytes, str | None, Callable[[bytes], None]], bool]


class _Request(NamedTuple):
    message: Message
    size: int
    send: Callable[[bytes], None]
    echo: bytes  # the current one for its address
    confirmed: bool


@dataclass(slots=True)
class _Exchange:
    """One frame and its answer."""

    blocks: bytearray = field(default_factory=bytearray)  # until the frame is whole
    last_block: bytes = b""  # from then on its digest, by which a repeat is known
    answer: bytes | None = None
    waiting: _Request | None = None
    used: float = 0.0
    charged: int = 0


class CoapServer:
    """One thread may `receive`, while any thread answers frames."""

    def __init__(self, on_frame: OnFrame) -> None:
        self._on_frame, self._secret, self._lock = on_frame, os.urandom(32), RLock()
        self._exchanges = OrderedDict[object, _Exchange]()  # by address and Request-Tag
        self._kept_bytes, self._ids = 0, count()

    def receive(
        self, datagram: bytes, sender: Address, send: Callable[[bytes], None], now: float
    ) -> None:
        """`send` is called once at most, now or later."""
        message = coap.decode(datagram)
        if not message or message.mtype not in (Type.CON, Type.NON):
            return
        if not message.code.is_request():
            if message.mtype is Type.CON:  # a ping
                send(coap.encode(Type.RST, message.mid, b"", code=Code.EMPTY))
            return
        echoes = [self._echo(sender, now - age) for age in (0, ECHO_SECONDS)]
        confirmed = any(hmac.compare_digest(message.opt.echo or b"", echo) for echo in echoes)
        request = _Request(message, len(datagram), send, echoes[0], confirmed)
        if refusal := _refusal(request):
            self._respond(request, **refusal)
            return
        key = sender, message.opt.request_tag
        with self._lock:
            exchange = self._exchanges.get(key) or _Exchange()
            if not (message.opt.block2 and message.opt.block2.block_number):
                self._take_block(key, exchange, request, sender[0], now)
            elif exchange.answer is None:
                self._respond(request, code=Code.REQUEST_ENTITY_INCOMPLETE)
            else:
                self._keep(key, exchange, now)
                self._send_answer(request, exchange.answer)

    def _take_block(
        self, key: object, exchange: _Exchange, request: _Request, host: str, now: float
    ) -> None:
        payload, block = request.message.payload, request.message.opt.block1 or coap.FIRST_BLOCK
        digest = sha256(b"%d %b" % (block.start, payload)).digest()
        if not block.more and digest == exchange.last_block:
            self._keep(key, exchange, now)
            exchange.waiting = request
            self._answered(key, exchange, exchange.answer)
            return
        if block.start > len(exchange.blocks):
            self._respond(request, code=Code.REQUEST_ENTITY_INCOMPLETE)
            return
        if exchange.last_block:
            exchange = _Exchange()
        if not (block.more and exchange.blocks.startswith(payload, block.start)):  # else a repeat
            exchange.blocks[block.start :] = payload
        if block.more:
            self._keep(key, exchange, now)
            self._respond(request, code=Code.CONTINUE, block1=block, echo=request.echo)
            return
        frame, exchange.waiting = bytes(exchange.blocks), request
        answered = partial(self._answered, key, exchange)
        taken = self._on_frame(frame, host if request.confirmed else None, answered)
        if taken:
            exchange.blocks, exchange.last_block = bytearray(), digest
        elif request.confirmed:
            self._respond(request, code=Code.SERVICE_UNAVAILABLE)
        else:  # so that a real sender gets past a flood of forged ones
            self._respond(request, code=Code.UNAUTHORIZED, echo=request.echo)
        self._keep(key, exchange, now)

    def _answered(self, key: object, exchange: _Exchange, answer: bytes | None) -> None:
        with self._lock:
            exchange.answer = answer
            if self._exchanges.get(key) is exchange:
                self._keep(key, exchange, exchange.used)
            if answer is not None and (request := exchange.waiting):
                exchange.waiting = None
                self._send_answer(request, answer)

    def _send_answer(self, request: _Request, answer: bytes) -> None:
        options = request.message.opt
        payload, block = coap.cut(answer, options.block2 or coap.FIRST_BLOCK)
        echo = request.echo if block and block.more else None
        self._respond(
            request,
            code=Code.CHANGED,
            payload=payload,
            block1=options.block1,
            block2=block,
            echo=echo,
        )

    def _respond(self, request: _Request, **fields: Any) -> None:
        """Every response to a request leaves here. None is confirmable, so none is repeated."""
        message = request.message
        if message.mtype is Type.CON:
            encode = partial(coap.encode, Type.ACK, message.mid, message.token)
        else:
            encode = partial(coap.encode, Type.NON, next(self._ids) % (1 << 16), message.token)
        response = encode(**fields)
        if len(response) > request.size and not request.confirmed:
            response = encode(code=Code.UNAUTHORIZED, echo=request.echo)
        request.send(response)

    def _keep(self, key: object, exchange: _Exchange, now: float) -> None:
        if earlier := self._exchanges.pop(key, None):
            self._kept_bytes -= earlier.charged
        self._exchanges[key], exchange.used = exchange, now
        exchange.charged = EXCHANGE_OVERHEAD + len(exchange.blocks) + len(exchange.answer or b"")
        self._kept_bytes += exchange.charged
        while (
            self._kept_bytes > KEPT_BYTES
            or now - next(iter(self._exchanges.values())).used > KEPT_SECONDS
        ):
            self._kept_bytes -= self._exchanges.popitem(last=False)[1].charged

    def _echo(self, address: Address, now: float) -> bytes:
        subject = f"{address} {now // ECHO_SECONDS:.0f}".encode()
        return hmac.digest(self._secret, subject, "sha256")[:ECHO_BYTES]


def _refusal(request: _Request) -> dict[str, Any] | None:
    """The response to a request that is wrong in itself."""
    message, options = request.message, request.message.opt
    block = options.block1 or coap.FIRST_BLOCK
    numbers = [option.number for option in options.option_list()]
    if options.uri_path != coap.PATH:
        return {"code": Code.NOT_FOUND}
    if message.code != Code.POST:
        return {"code": Code.METHOD_NOT_ALLOWED}
    if len(numbers) > MAX_OPTIONS or any(n.is_critical() for n in set(numbers) - _UNDERSTOOD):
        return {"code": Code.BAD_OPTION}
    if request.size > coap.MAX_DATAGRAM_BYTES:
        return {"code": Code.REQUEST_ENTITY_TOO_LARGE, "block1": coap.FIRST_BLOCK}
    if max(options.size1 or 0, block.start + len(message.payload)) > MAX_FRAME_BYTES:
        return {"code": Code.REQUEST_ENTITY_TOO_LARGE, "size1": MAX_FRAME_BYTES}
    reserved_size = any(each and each.is_bert for each in (block, options.block2))
    if reserved_size or (block.more and len(message.payload) != block.size):
        return {"code": Code.BAD_REQUEST}
    return None
