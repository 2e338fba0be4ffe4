"""Frames over HTTP: one in a POST, its answer in the response."""

import requests

from ..errors import PqcityError
from ..protocol.limits import MAX_FRAME_BYTES

FRAMES_PATH = "/v1/frames"
CONTENT_TYPE = "application/octet-stream"
TIMEOUT_SECONDS = (10, 60)  # to connect, and between bytes


class Unreachable(PqcityError):
    """The frame may or may not have arrived."""


class HttpClient:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._session = requests.Session()

    def exchange(self, frame: bytes) -> bytes:
        """The answer, which is a hint if the server refused the frame."""
        try:
            with self._session.post(
                self.url + FRAMES_PATH,
                data=frame,
                headers={"Content-Type": CONTENT_TYPE, "Accept-Encoding": "identity"},
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,
            ) as response:
                if response.headers.get("Content-Type") != CONTENT_TYPE:
                    raise Unreachable(f"{self.url} answered HTTP {response.status_code}, no frame")
                answer = bytearray()
                for chunk in response.iter_content(65536):
                    answer += chunk
                    if len(answer) > MAX_FRAME_BYTES:
                        raise Unreachable(f"{self.url} answered with more than a frame")
                return bytes(answer)
        except requests.RequestException as error:
            raise Unreachable(f"cannot reach {self.url} ({type(error).__name__})") from None

    def close(self) -> None:
        self._session.close()
