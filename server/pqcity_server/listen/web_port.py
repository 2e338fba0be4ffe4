"""Opens the web port, with TLS or without."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pqcity_core.machine import local_address

from ..config import ServerConfig
from . import certificate, http, https


class WebPort:
    """Where TLS is for every interface, loopback stays plain: nothing there crosses a network, and
    an SSH tunnel or a program on this machine needs no certificate."""

    def __init__(self, folder: Path, settings: ServerConfig) -> None:
        """Binds it, so that a mistake shows before anything else starts."""
        self._stop: Callable[[], None] = lambda: None
        listen, port, local = settings.web.listen, settings.web_port, plain_address(settings)
        self._tls = certificate.context(folder, settings) if settings.web.speaks_tls else None
        self._main = http.bind(listen, port, "web_port", shared=bool(local))
        self._local = http.bind(local, port, "web_port", shared=True) if local else None

    def serve(self, app: Any, threads: int) -> None:
        if self._tls:
            self._stop = https.serve(app, self._main, threads, self._tls)
        if plain := self._local if self._tls else self._main:
            http.serve(app, plain, threads, web=True)

    def close(self) -> None:
        """The process could not end while a download over TLS runs."""
        self._stop()


def plain_address(settings: ServerConfig) -> str | None:
    """The loopback address that is served plain beside TLS, if there is one."""
    local = local_address(settings.web.listen)
    return local if settings.web.speaks_tls and local != settings.web.listen else None
