"""Makes `requests` check the address of each connection that it opens."""

import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection
from urllib3.exceptions import NewConnectionError

from ..base import hosts


class CheckingAdapter(HTTPAdapter):
    """Raises `BarredHost` before a packet goes to a barred address."""

    def __init__(self, barred: hosts.Barred) -> None:
        super().__init__()
        self._barred = barred
        self.poolmanager.pool_classes_by_scheme = {
            "http": _checking(HTTPConnectionPool, barred),
            "https": _checking(HTTPSConnectionPool, barred),
        }

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        """A proxy connects by its own look-up, so then the node's look-up has to stand for it."""
        url = request.url or ""
        if select_proxy(url, options.get("proxies")):
            with suppress(OSError):  # only the proxy may know the name
                hosts.resolve(urlsplit(url).hostname or "", 0, self._barred)
        return super().send(request, *arguments, **options)


def _checking(pool: type[HTTPConnectionPool], barred: hosts.Barred) -> type[HTTPConnectionPool]:
    """`_new_conn` is the hook by which urllib3's own SOCKS support supplies a socket."""

    def new_socket(connection: HTTPConnection) -> socket.socket:
        timeout = connection.timeout if isinstance(connection.timeout, int | float) else None
        try:
            opened = hosts.connect(connection.host, connection.port, barred, timeout)
        except OSError as error:
            raise NewConnectionError(connection, str(error)) from error
        for option in connection.socket_options or ():
            opened.setsockopt(*option)
        return opened

    connection = type("CheckingConnection", (pool.ConnectionCls,), {"_new_conn": new_socket})
    return type("CheckingPool", (pool,), {"ConnectionCls": connection})
