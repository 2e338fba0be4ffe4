"""How commands talk to a running node, which alone may use its link and change its outbox.

The socket is in Linux's abstract namespace, so it costs the card no write and dies with the node.
That has no permissions, so each end checks the other's user.
"""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pqcity_core.errors import PqcityError

ANSWER_SECONDS = 30
STATUS, RETRY, HEALTH = b"s", b"r", b"h"
MAKE_WAY = b"e"  # for a new enrolment: the node stops, and starts again under it


class Control:
    def __init__(self, folder: Path, answer: Callable[[bytes], bytes]) -> None:
        self._folder, self._answer = folder, answer
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        with suppress(OSError):  # the node works without it
            self._socket.bind(_address(folder))
            self._socket.listen()

    def answer_one(self) -> None:
        """Returns at once if nobody is calling."""
        with suppress(OSError, PqcityError), self._socket.accept()[0] as caller:
            caller.settimeout(1)
            if _trusted(caller, self._folder):
                caller.sendall(self._answer(caller.recv(1)))


def ask(folder: Path, request: bytes, most: int = -1) -> bytes | None:
    """None if no node runs in `folder`. The answer is cut off after `most` bytes."""
    with socket.socket(socket.AF_UNIX) as node:
        node.settimeout(ANSWER_SECONDS)
        if node.connect_ex(_address(folder)) or not _trusted(node, folder):
            return None
        with suppress(OSError), node.makefile("rb") as reply:
            node.sendall(request)
            if answer := reply.read(most):
                return answer
    raise PqcityError(f"A node runs in {folder} but does not answer. See its log, or restart it.")


def _address(folder: Path) -> str:
    found = folder.stat()
    return f"\0pqcity-{found.st_dev}-{found.st_ino}"


def _trusted(peer: socket.socket, folder: Path) -> bool:
    _, user, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user in (0, os.geteuid(), folder.stat().st_uid)
