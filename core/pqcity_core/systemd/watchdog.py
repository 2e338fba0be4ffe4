"""Tells systemd that a service's main loop runs. The protocol is that of sd_notify(3)."""

import os
import socket
import time
from contextlib import suppress

ADDRESS_VARIABLE = "NOTIFY_SOCKET"


class Watchdog:
    """Does nothing outside systemd. It is fed by the loop, not by the network: a restart would
    not mend an outage. The first feeding says that the service has started."""

    def __init__(self) -> None:
        address = os.environ.get(ADDRESS_VARIABLE, "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._seconds = int(os.environ.get("WATCHDOG_USEC", 10**12)) / 1e6 / 10
        self._due = 0.0

    @property
    def is_service(self) -> bool:
        return bool(self._address)

    def hide_from_children(self) -> None:
        """Mosquitto would report too, and systemd would log each report as a stranger's."""
        os.environ.pop(ADDRESS_VARIABLE, None)

    def feed(self) -> None:
        if not self._address or time.monotonic() < self._due:
            return
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
            message = b"WATCHDOG=1" if self._due else b"READY=1"
            notify.sendto(message, socket.MSG_DONTWAIT, self._address)
            self._due = time.monotonic() + self._seconds
