"""Frames over CoAP: one in a POST, its answer in the response, and both in blocks if large."""

import os
import random
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

from aiocoap import Code, Message, Type

from ..protocol.limits import MAX_FRAME_BYTES
from . import coap
from .http import Unreachable

FIRST_WAIT_SECONDS = 2.0  # RFC 7252's, for a path of which nothing recent is known
MARGIN_SECONDS, LONGEST_WAIT_SECONDS = 0.1, 8.0
IDLE_SECONDS = 5  # then a modem may be asleep, and slow to answer
GIVE_UP_SECONDS, PING_SECONDS = 45, 5  # for one request, and for one ping
TOKEN_BYTES, TAG_BYTES = 4, 2


class RoundTrip:
    """How long to wait before sending a datagram again, as TCP works it out (RFC 6298)."""

    def __init__(self) -> None:
        self._mean = self._deviation = self._last_answer = 0.0
        self._wait = FIRST_WAIT_SECONDS

    def waits(self, now: float) -> Iterator[float]:
        idle = now - self._last_answer > IDLE_SECONDS
        wait = max(self._wait, FIRST_WAIT_SECONDS * idle)
        while True:
            yield wait * random.uniform(1, 1.25)
            wait = min(2 * wait, LONGEST_WAIT_SECONDS)

    def answered(self, seconds: float | None, now: float) -> None:
        """None after a retransmission, since either try may have drawn the answer."""
        if seconds is None:
            self._wait *= 1.25
        else:
            self._mean = self._mean or seconds
            self._deviation += (abs(seconds - self._mean) - self._deviation) / 4
            self._mean += (seconds - self._mean) / 8
            self._wait = self._mean + max(4 * self._deviation, self._mean / 2, MARGIN_SECONDS)
        self._wait, self._last_answer = min(self._wait, LONGEST_WAIT_SECONDS), now


class CoapClient:
    """One confirmable request at a time, on one thread."""

    def __init__(self, host: str, port: int) -> None:
        self.host, self.port = host, port
        self._socket: socket.socket | None = None
        self._failures, self._round_trip = 0, RoundTrip()
        self._ids = count(random.randrange(1 << 16))
        self._echo: bytes | None = None  # from the last response, for the next request

    def exchange(self, frame: bytes) -> bytes:
        """The answer, which may be empty."""
        block = coap.FIRST_BLOCK
        # The tag keeps a late block of one frame out of the next.
        tag = [os.urandom(TAG_BYTES)] if len(frame) > block.size else []
        while True:
            payload, option = coap.cut(frame, block)
            response = self._request(payload=payload, block1=option, request_tag=tag)
            if not (option and option.more and response.code == Code.CONTINUE):
                break
            block = block._replace(block_number=block.block_number + 1)
        answer = bytearray()
        while True:
            block = response.opt.block2 or coap.FIRST_BLOCK
            if response.code != Code.CHANGED or block.start != len(answer):
                raise Unreachable(f"{self} answered {response.code}, no frame")
            answer += response.payload
            if len(answer) > MAX_FRAME_BYTES:
                raise Unreachable(f"{self} answered with more than a frame")
            if not block.more:
                return bytes(answer)
            block = coap.Block(block.block_number + 1, False, block.size_exponent)
            response = self._request(block2=block, request_tag=tag)

    def reachable(self) -> bool:
        """A CoAP ping: four bytes each way."""
        with suppress(Unreachable):
            return self._transmit(b"", PING_SECONDS, code=Code.EMPTY) is not None
        return False

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def __str__(self) -> str:
        return f"coap://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def _request(self, **fields: Any) -> Message:
        """Asks once more if the server wants to see its Echo first."""
        for _ in range(2):
            response = self._transmit(
                os.urandom(TOKEN_BYTES),
                GIVE_UP_SECONDS,
                code=Code.POST,
                uri_path=coap.PATH,
                echo=self._echo,
                **fields,
            )
            self._echo = response.opt.echo
            if response.code != Code.UNAUTHORIZED:
                break
        return response

    def _transmit(self, token: bytes, seconds: float, **fields: Any) -> Message:
        id, began = next(self._ids) % (1 << 16), monotonic()
        datagram, problem = coap.encode(Type.CON, id, token, **fields), "no answer over UDP"
        try:
            peer = self._socket = self._socket or self._connect()
            for repeats, wait in enumerate(self._round_trip.waits(began)):
                if (sent := monotonic()) >= began + seconds:
                    break
                peer.send(datagram)
                if response := _await(peer, id, token, min(sent + wait, began + seconds)):
                    now = monotonic()
                    self._round_trip.answered(None if repeats else now - sent, now)
                    return response
        except (OSError, UnicodeError) as error:
            problem = getattr(error, "strerror", None) or str(error)
        self.close()
        self._failures += 1
        raise Unreachable(f"cannot reach {self} ({problem})")

    def _connect(self) -> socket.socket:
        """After each failure it looks the name up again, and takes its next address."""
        found = sorted(socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM))
        family, kind, _, _, address = found[self._failures % len(found)]
        self._socket = socket.socket(family, kind)
        self._socket.connect(address)
        return self._socket


def _await(peer: socket.socket, id: int, token: bytes, deadline: float) -> Message | None:
    """The response to a request, or its reset. Late answers to earlier ones are skipped."""
    with suppress(TimeoutError):
        while (left := deadline - monotonic()) > 0:
            peer.settimeout(left)
            if not (message := coap.decode(peer.recv(coap.MAX_DATAGRAM_BYTES))):
                continue
            if message.mtype is Type.RST and message.mid == id:
                return message
            if message.code.is_response() and message.token == token:
                if message.mtype is Type.CON:
                    peer.send(coap.encode(Type.ACK, message.mid, b"", code=Code.EMPTY))
                return message
    return None
