"""Frames over HTTP: one in a POST, its answer in the response."""

import requests

from ..errors import PqcityError
from ..protocol.limits import MAX_FRAME_BYTES
from . import SLOW_BYTES_A_SECOND

FRAMES_PATH = "/v1/frames"
CONTENT_TYPE = "application/octet-stream"
CONNECT_SECONDS = 10
ANSWER_SECONDS = 30  # a busy server says so sooner


class Unreachable(PqcityError):
    """The frame may or may not have arrived."""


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
            raise Unreachable(f"cannot reach {self.url} ({type(error).__name__})") from None

    def reachable(self) -> bool:
        """Costs far less than a frame. A proxy whose server is down answers with 5xx."""
        try:
            url = self.url + FRAMES_PATH
            return self._session.head(url, timeout=CONNECT_SECONDS).status_code < 500
        except requests.RequestException:
            return False

    def close(self) -> None:
        self._session.close()
