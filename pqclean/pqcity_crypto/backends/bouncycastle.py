"""Bouncy Castle's HAWK and SNOVA, in a Java process that lasts as long as ours.

`pqclean/java/Bridge.java` gives the format of requests. Threads take turns. Java starts when an
algorithm is chosen, so that no operation is timed with it, and ends when its input closes.
"""

import atexit
import os
import subprocess
import threading
from contextlib import suppress
from typing import IO

from ..interface import CryptoError, Sign
from ..row import Algorithm
from . import BRIDGE, EXPANDED, Primitive, RawSignature
from .checks import valid_secret

# The JVM's own warnings would go to stdout, in among the replies.
_JAVA = ["java", "-Xlog:disable", "-XX:+DisplayVMOutputToStderr", "-XX:+UseSerialGC", "-Xmx256m"]


class _Bridge:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._java: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        java, self._java = self._java, None
        if java:
            with suppress(BrokenPipeError), java:
                java.kill()

    def ask(self, *fields: bytes) -> list[bytes]:
        request = len(fields).to_bytes(4) + b"".join(len(f).to_bytes(4) + f for f in fields)
        with self._lock:
            try:
                return self._exchange(request)
            except BaseException as error:
                self.stop()  # A reply left in the pipe would answer the next request.
                if isinstance(error, OSError | EOFError):
                    raise CryptoError(
                        "Java stopped: `make lab` needs version 17 or later"
                    ) from error
                raise

    def _exchange(self, request: bytes) -> list[bytes]:
        if self._java is None or self._java.poll() is not None:
            self.stop()
            command = [*_JAVA, "-cp", f"{BRIDGE}:{BRIDGE}/*", "Bridge"]
            self._java = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        requests, replies = self._java.stdin, self._java.stdout
        assert requests and replies
        requests.write(request)
        requests.flush()
        return [_read(replies, _number(replies)) for _ in range(_number(replies))]


def _read(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) != size:
        raise EOFError
    return data


def _number(stream: IO[bytes]) -> int:
    return int.from_bytes(_read(stream, 4))


_bridge = _Bridge()
atexit.register(_bridge.stop)
os.register_at_fork(after_in_child=_bridge.forget)


def cpu_time_ns() -> int:
    """How much CPU time Java has spent on requests, for benchmarks."""
    (used,) = _bridge.ask(b"clock")
    return int.from_bytes(used)


def load(row: Algorithm, backend: str) -> RawSignature:
    name = row.name.encode()
    _bridge.ask(b"start", name)

    # Unpacking a refusal, which has no fields, raises ValueError.
    def generate() -> tuple[bytes, bytes]:
        public, secret = _bridge.ask(b"generate", name)
        return public, secret

    def signer(secret: bytes) -> Sign:
        valid_secret(row, secret)

        def sign(message: bytes) -> bytes:
            (signature,) = _bridge.ask(b"sign", name, secret, message)
            return signature

        return sign

    return Primitive(
        EXPANDED,
        generate,
        lambda public: (
            lambda message, signature: bool(
                _bridge.ask(b"verify", name, public, message, signature)
            )
        ),
        signer,
    )
