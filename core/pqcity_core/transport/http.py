"""Frames over HTTP: one in a POST, its answer in the response."""

import re

import requests

from ..protocol.limits import MAX_FRAME_BYTES
from . import SLOW_BYTES_A_SECOND
from . import Unreachable as Unreachable

FRAMES_PATH = "/v1/frames"
COAP_PORT_HEADER = "Pqcity-Coap-Port"  # in the answer to a HEAD of that path
CONTENT_TYPE = "application/octet-stream"
CONNECT_SECONDS = 10
ANSWER_SECONDS = 30  # a busy server says so sooner


class HttpClient:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._session = requests.Session()

    def exchange(self, frame: bytes) -> bytes:
        """The answer, which is a hint if the server refused the frame."""
        upload = len(frame) / SLOW_BYTES_A_SECOND  # the first timeout covers the whole sending
        try:
            with self._session.post(
                self.url + FRAMES_PATH,
                data=frame,
                headers={"Content-Type": CONTENT_TYPE, "Accept-Encoding": "identity"},
                timeout=(CONNECT_SECONDS + upload, ANSWER_SECONDS + upload),
                allow_redirects=False,
                stream=True,
            ) as response:
                packed = response.headers.get("Content-Encoding", "identity") != "identity"
                if packed or response.headers.get("Content-Type") != CONTENT_TYPE:
                    raise Unreachable(f"{self.url} answered HTTP {response.status_code}, no frame")
                answer = bytearray()
                for chunk in response.iter_content(65536):
                    answer += chunk
                    if len(answer) > MAX_FRAME_BYTES:
                        raise Unreachable(f"{self.url} answered with more than a frame")
                return bytes(answer)
        except requests.RequestException as error:
            raise self._unreachable(error) from None

    def reachable(self) -> bool:
        """Costs far less than a frame."""
        try:
            self._head()
        except Unreachable:
            return False
        return True

    def coap_port(self) -> int:
        """0 if the server has none. Unauthenticated, like all else about a transport."""
        port = self._head().headers.get(COAP_PORT_HEADER, "")
        return int(port) if re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 1 << 16 else 0

    def close(self) -> None:
        self._session.close()

    def _head(self) -> requests.Response:
        try:
            response = self._session.head(self.url + FRAMES_PATH, timeout=CONNECT_SECONDS)
        except requests.RequestException as error:
            raise self._unreachable(error) from None
        if response.status_code >= 500:  # as from a proxy whose server is down
            raise Unreachable(f"{self.url} answered HTTP {response.status_code}")
        return response

    def _unreachable(self, error: Exception) -> Unreachable:
        return Unreachable(f"cannot reach {self.url} ({type(error).__name__})")
