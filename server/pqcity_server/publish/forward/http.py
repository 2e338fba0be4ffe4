"""A target that speaks HTTP. No message quotes its URL or its answer, which may echo the URL."""

from collections.abc import Callable, Iterator, Sequence
from http.client import responses
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

import requests

from ...config.forward import Target
from ..deadline import ANSWER_SECONDS
from .sender import CONNECT_SECONDS, Failed, InternalError, Item, Outcome

REFUSALS = (400, 409, 413, 422)  # of what was sent; any other failure is the target's or the URL's
MAX_ANSWER_BYTES = 8_000_000


class Answer(NamedTuple):
    status: int
    location: str
    body: bytes

    @property
    def refusal(self) -> str:
        """Empty if the request succeeded. Raises if it failed in another way."""
        if 200 <= self.status < 300:
            return ""
        reason = f"HTTP {self.status} {responses.get(self.status, '')}".strip()
        if self.status in REFUSALS:
            return reason
        if 300 <= self.status < 400:
            reason += " (redirects are not followed, so give the final URL)"
        raise (InternalError if self.status == 500 else Failed)(reason)


class Http:
    def __init__(self, target: Target, token_scheme: str = "Bearer") -> None:
        url = urlsplit(target.url)
        self.url = url._replace(netloc=url.netloc.rpartition("@")[2])
        self._session, self._trusted = requests.Session(), target.certificate or True
        if target.token:
            self._session.headers["Authorization"] = f"{token_scheme} {target.token}"
            self._session.auth = lambda request: request  # or ~/.netrc would replace the token
        elif url.username or url.password:
            account = unquote_to_bytes(url.username or ""), unquote_to_bytes(url.password or "")
            self._session.auth = requests.auth.HTTPBasicAuth(*account)

    def request(
        self,
        method: str,
        body: bytes | None = None,
        content_type: str = "application/json",
        path: str = "",
        query: str = "",
    ) -> Answer:
        """`path` and `query` are added to those of the target's URL."""
        url = self.url._replace(
            path=self.url.path.rstrip("/") + path if path else self.url.path,
            query="&".join(filter(None, (self.url.query, query))),
        )
        with self._session.request(
            method,
            url.geturl(),
            data=body,
            headers={"Content-Type": content_type} if body else {},
            timeout=(CONNECT_SECONDS, ANSWER_SECONDS),
            verify=self._trusted,
            allow_redirects=False,
            stream=True,
        ) as response:
            content = response.raw.read(MAX_ANSWER_BYTES, decode_content=True)
            return Answer(response.status_code, response.headers.get("Location", ""), content)

    def post_lines(
        self,
        items: Sequence[Item],
        lines: Sequence[bytes],
        content_type: str,
        all_refused: Callable[[Answer, int], bool] = lambda _, count: False,
    ) -> Iterator[Outcome]:
        """Halves a request that is refused, until the lines at fault stand alone."""
        answer = self.request("POST", b"\n".join(lines) + b"\n", content_type)
        if not answer.refusal or len(lines) == 1 or all_refused(answer, len(lines)):
            yield Outcome(items, answer.refusal)
            return
        for half in slice(len(lines) // 2), slice(len(lines) // 2, None):
            yield from self.post_lines(items[half], lines[half], content_type, all_refused)

    def close(self) -> None:
        self._session.close()
