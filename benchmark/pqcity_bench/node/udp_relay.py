"""A relay for one client's datagrams on loopback. It counts them, and can lose some."""

import random
import select
import socket
from contextlib import suppress
from threading import Event, Thread

HEADER_BYTES = 28  # IPv4 and UDP


class UdpRelay:
    def __init__(self, port: int, loss: float = 0) -> None:
        """`loss` is the share that goes missing in each direction."""
        self.loss, self.lost = loss, 0
        self.up, self.down = list[bytes](), list[bytes]()  # lost ones too
        self._outer, self._inner = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        self._outer.bind(("127.0.0.1", 0))
        self._inner.connect(("127.0.0.1", port))
        self.port: int = self._outer.getsockname()[1]
        self._closing, self._thread = Event(), Thread(target=self._carry, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._outer.close()
        self._inner.close()

    def _carry(self) -> None:
        chance, client = random.Random(0), ("", 0)
        while not self._closing.is_set():
            for end in select.select([self._outer, self._inner], [], [], 0.05)[0]:
                with suppress(ConnectionRefusedError):  # the server is down
                    datagram, sender = end.recvfrom(1 << 16)
                    client = sender if end is self._outer else client
                    (self.up if end is self._outer else self.down).append(datagram)
                    if chance.random() < self.loss:
                        self.lost += 1
                    elif end is self._outer:
                        self._inner.send(datagram)
                    else:
                        self._outer.sendto(datagram, client)
