"""Where a node finds its server's CoAP port."""

from contextlib import closing
from time import monotonic
from urllib.parse import urlsplit

from pqcity_core.errors import PqcityError
from pqcity_core.rate import Bucket
from pqcity_core.transport.coap_client import CoapClient
from pqcity_core.transport.http import HttpClient, Unreachable

STANDARD_PORT = 5683
LOOK_UP_SECONDS = 900  # between answered look-ups, which cost far more than a ping


class CoapRoute(CoapClient):
    """A `coap://` URL says it all. Beside any other URL, the port is the one from enrolment or the
    last sync. If there is none, or it does not answer, the server is asked over HTTP."""

    def __init__(self, url: str, known_port: int) -> None:
        try:
            parts = urlsplit(url)
            self._http_url = None if parts.scheme == "coap" else url
            port = known_port if self._http_url else parts.port or known_port or STANDARD_PORT
            if not parts.hostname or port > 65535:
                raise ValueError
        except ValueError:
            raise PqcityError(f"`server` cannot be {url!r}; give coap://HOST:PORT.") from None
        super().__init__(parts.hostname, port)
        self._look_ups = Bucket(burst=3, per_second=1 / LOOK_UP_SECONDS)

    def exchange(self, frame: bytes) -> bytes:
        if not (self.port or self._found_new_port()):
            raise Unreachable(
                f"{self._http_url} names no CoAP port; set `coap_port` in server.toml and restart "
                'the server, or set server = "coap://HOST:PORT" in node.toml'
            )
        return super().exchange(frame)

    def reachable(self) -> bool:
        try:
            return (bool(self.port) and super().reachable()) or self._found_new_port()
        except Unreachable:
            return False

    def _found_new_port(self) -> bool:
        if not self._http_url or not self._look_ups.take(monotonic(), 0):
            return False
        with closing(HttpClient(self._http_url)) as client:
            port = client.coap_port()
        self._look_ups.give(-1)
        if not port or port == self.port:
            return False
        self.close()
        self.port = port
        return True
