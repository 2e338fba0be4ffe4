"""A limit on the whole of an HTTP answer.

The timeouts of `requests`, and so of Apprise, start again with each byte. A server that keeps
sending would hold a thread and a connection for ever.
"""

import http.client
import io
import socket
import time
from typing import Any

ANSWER_SECONDS = 30


def limit_answers() -> None:
    """For every HTTP client of this process."""
    http.client.HTTPConnection.response_class = _Response


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *more: Any, **named: Any) -> None:
        super().__init__(sock, *more, **named)
        self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock))


class _Reader(io.RawIOBase):
    def __init__(self, stream: io.RawIOBase, connection: socket.socket) -> None:
        self._stream, self._connection = stream, connection
        self._deadline = time.monotonic() + ANSWER_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(min(left, self._connection.gettimeout() or left))
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()
