"""The HTTP interface as one of the node's sources."""

import logging
import socket
from collections.abc import Callable
from pathlib import Path
from threading import Event

from pqcity_core.errors import PqcityError
from pqcity_core.machine import is_loopback
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport import http_server
from pqcity_node.outbox.sink import Sink

from .app import SOURCE, create_app
from .config import GatewayConfig
from .devices import Devices
from .relay import CONNECTIONS, Relay

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 400  # at two files each, under the usual limit of 1,024 open files


class Listener:
    name = SOURCE

    def __init__(self, folder: Path, config: GatewayConfig, server: Callable[[], str]) -> None:
        """Takes the port at once, so that a mistake stops the start."""
        self._socket = bind(config)
        host, port = self._socket.getsockname()[:2]
        self._devices = Devices(folder, is_loopback(host))
        self._relay = Relay(server, config.relay_mb_a_day) if config.relay else None
        log.info("listening for observations on %s, port %d", host, port)
        if not is_loopback(host) and not config.device:
            log.warning("No device has a key, so none can POST. Run `pqcity gateway key NAME`.")

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        http_server.serve(
            create_app(sink, self._devices, self._relay),
            self._socket.dup(),
            stop,
            connections=MAX_CONNECTIONS,
            threads=CONNECTIONS + 4,
            max_request_body_size=MAX_FRAME_BYTES + 1,
            max_request_header_size=16_384,
        )


def bind(config: GatewayConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.http_port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise PqcityError(
            f"Cannot listen on {config.host}, port {config.http_port}: {cause}. "
            "Stop what holds it, or choose another --host or --http-port."
        ) from None
