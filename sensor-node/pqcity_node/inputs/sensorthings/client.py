"""Asks one service for pages. Credentials go to its origin alone, and into no message."""

import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Event
from typing import IO, NamedTuple
from urllib.parse import quote_plus, unquote, urljoin, urlsplit

import requests
from msgspec import Raw, Struct, field, json
from requests.structures import CaseInsensitiveDict

from pqcity_core.errors import PqcityError

from ...readings.jsontext import (
    UNREADABLE,
    Malformed,
    Span,
    Value,
    documents,
    members,
    opener,
    text_of,
)
from ..base.handover import Stopped
from ..base.hosts import BarredHost
from .address import Address
from .checked_connections import CheckingAdapter
from .settings import SensorThingsSettings

MAX_PAGE_BYTES = 128_000_000  # decompressed
PAGE_BYTES_IN_MEMORY = 2_000_000
CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
PAGE_SECONDS = 600
RETRY_SECONDS = (0.1, 0.5)
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "pqcity"}


class Fault(PqcityError):
    """A failure that may go away by itself, so the request is tried again."""


class Refused(Fault):
    """The service answered, and would not or could not run this query."""


class Rejected(Refused):
    """It calls the query wrong, so asking again at once is of no use."""


class Slow(Refused):
    pass


class Denied(PqcityError):
    """A failure that lasts until somebody changes the settings or the service."""


class Missing(Denied):
    pass


class Page(NamedTuple):
    values: Sequence[Value]  # entities, or arrays of them
    link: str  # the nextLink


class _PlainPage(Struct):
    value: list[Raw]
    link: str | None = field(name="@iot.nextLink", default=None)


class Client:
    def __init__(self, config: SensorThingsSettings, folder: Path) -> None:
        self.address = Address(config.url)
        self.stop = Event()
        self._config = config
        self._session = requests.Session()
        self._session.headers = CaseInsensitiveDict(_HEADERS)
        self._session.auth = lambda request: request  # or it would add what ~/.netrc holds
        if config.barred_addresses:
            for scheme in ("http://", "https://"):
                self._session.mount(scheme, CheckingAdapter(config.barred_addresses))
        self._verify: str | bool = str(folder / config.ca_file) if config.ca_file else True
        self._date: tuple[float, float] | None = None
        self._pause_until = 0.0
        self._silence: float = SILENCE_SECONDS
        self._authorization = ""
        parts = urlsplit(config.url)
        if config.token:
            self._authorization = "Bearer " + config.token.strip().removeprefix("Bearer ")
        elif config.username is not None:
            self._authorization = _basic(config.username, config.password or "")
        elif parts.username and not config.token_url:
            self._authorization = _basic(unquote(parts.username), unquote(parts.password or ""))

    def close(self) -> None:
        self._session.close()

    def now(self) -> float:
        """By the service's clock; by the node's only if the service sends no Date."""
        return self._date[0] + time.monotonic() - self._date[1] if self._date else time.time()

    @contextmanager
    def page(self, target: str, patient: bool = True) -> Iterator[Page]:
        """`target` is a path and a query. The page has arrived whole, with its brackets closed."""
        self._silence = SILENCE_SECONDS if patient else SILENCE_SECONDS / 3
        with SpooledTemporaryFile(PAGE_BYTES_IN_MEMORY) as file:
            for wait in (*RETRY_SECONDS * patient, None):
                try:
                    self._download(target, file)
                    page = _parse(file)
                    break
                except Fault as fault:
                    if wait is None or isinstance(fault, Rejected | Slow):
                        raise
                    self.stop.wait(wait)
            try:
                yield page
            except Malformed as error:
                raise Fault(f"The service's answer is not SensorThings JSON: {error}.") from None

    def _download(self, target: str, file: IO[bytes]) -> None:
        if self.stop.wait(self._pause_until - time.monotonic()):
            raise Stopped
        url, renewed = self.address.origin + target, False
        for _ in range(5):
            if self._config.token_url and not self._authorization:
                self._authorization, renewed = self._fetch_token(self._config.token_url), True
            response = self._request(url, self._authorization, file)
            if response.is_redirect:
                has_secret = bool(self._authorization or self.address.query)
                url = _redirect(url, response.headers["Location"], has_secret)
            elif response.status_code in (401, 403) and self._config.token_url and not renewed:
                self._authorization = ""
            else:
                self._note(response)
                return _check(response.status_code)
        raise Denied("The service redirects in a circle. Check the url.")

    def _request(
        self, url: str, authorization: str, file: IO[bytes], form: dict[str, str] | None = None
    ) -> requests.Response:
        """Errors of `requests` quote the URL, which may hold a key, so none is passed on."""
        host = urlsplit(url).hostname
        deadline = time.monotonic() + PAGE_SECONDS
        file.seek(0)
        file.truncate()
        try:
            with self._session.request(
                "POST" if form else "GET",
                url,
                data=form,
                headers={"Authorization": authorization} if authorization else None,
                timeout=(CONNECT_SECONDS, self._silence),
                verify=self._verify,
                allow_redirects=False,
                stream=True,
            ) as response:
                for block in response.iter_content(65_536):
                    file.write(block)
                    if self.stop.is_set():
                        raise Stopped
                    if file.tell() > MAX_PAGE_BYTES or time.monotonic() > deadline:
                        raise Slow(
                            f"A page is over {MAX_PAGE_BYTES // 10**6} MB or takes over "
                            f"{PAGE_SECONDS} s. Ask the service's operator for smaller pages."
                        )
                return response
        except BarredHost as error:
            raise Denied(str(error)) from None
        except requests.exceptions.SSLError:
            raise Fault(
                f"TLS to {host} failed. Check the node's clock, and set ca_file if the service's "
                "certificate is a private one."
            ) from None
        except requests.ReadTimeout:
            raise Slow(f"{host} takes too long to answer. Try again later.") from None
        except (requests.RequestException, ValueError):
            raise Fault(f"No whole answer from {host}. Check the url and the network.") from None
        except OSError as error:
            raise Fault(f"{error.strerror or error}. Check ca_file and free disk space.") from None

    def _fetch_token(self, url: str) -> str:
        """RFC 6749, 4.4. A token is used until it is refused, so no clock is needed."""
        id, secret = self._config.client_id or "", self._config.client_secret or ""
        form = {"grant_type": "client_credentials"}
        if self._config.scope:
            form["scope"] = self._config.scope
        with SpooledTemporaryFile(PAGE_BYTES_IN_MEMORY) as file:
            status = self._request(
                url, _basic(*map(quote_plus, (id, secret))), file, form
            ).status_code
            if status in (400, 401):
                form |= {"client_id": id, "client_secret": secret}
                status = self._request(url, "", file, form).status_code
            with suppress(Malformed, StopIteration):
                token = text_of(
                    members(next(documents(Span(file, 0, file.tell())))).get("access_token")
                )
                if status == 200 and token:
                    return "Bearer " + token
        raise (Fault if status >= 429 else Denied)(
            f"token_url gave no token (HTTP {status}). Check it, client_id and client_secret."
        )

    def _note(self, response: requests.Response) -> None:
        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(response.headers.get("Date", ""))
            self._date = date.timestamp(), time.monotonic()
        if (pause := response.headers.get("Retry-After", "")).isdecimal():
            self._pause_until = time.monotonic() + min(float(pause), 60)


def _basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def _redirect(url: str, location: str, has_secret: bool) -> str:
    """Keeps to the origin, or to HTTPS on its host. The URL is built from the checked parts,
    because URL parsers disagree on where an odd one leads."""
    with suppress(ValueError):
        old, new = urlsplit(url), urlsplit(urljoin(url, location))
        origin = Address(new.geturl()).origin
        upgraded = (old.scheme, new.scheme, old.hostname) == ("http", "https", new.hostname)
        usual_ports = old.port in (None, 80) and new.port in (None, 443)
        if origin == Address(url).origin or (upgraded and (usual_ports or not has_secret)):
            return f"{origin}/{new.path.removeprefix('/')}?{new.query}".removesuffix("?")
        raise Denied(
            f"The service redirects to {origin}. "
            "If it has moved, put that in url; if that is a login page, give credentials."
        )
    raise Denied("The service redirects to no valid address. Check the url.")


def _check(status: int) -> None:
    if status in (401, 403):
        raise Denied(f"The service refuses access (HTTP {status}). Check the source's credentials.")
    if status in (404, 410):
        raise Missing(f"The service has nothing there (HTTP {status}). Check the url's path.")
    if status in (408, 429, 502, 503):
        raise Fault(f"The service is not available (HTTP {status}). Try again later.")
    if status != 200:
        raise (Rejected if status < 500 or status == 501 else Refused)(
            f"The service fails the query (HTTP {status}). Check the url and filter."
        )


def _parse(file: IO[bytes]) -> Page:
    text = Span(file, 0, file.tell())
    text.start = 3 * (text.read(0, 3) == b"\xef\xbb\xbf")
    if len(text) <= PAGE_BYTES_IN_MEMORY:
        with suppress(*UNREADABLE):
            plain = json.decode(bytes(text), type=_PlainPage)
            return Page(plain.value, plain.link or "")
    with suppress(Malformed, ValueError):
        (value,) = documents(text)
        if opener(value) == b"[":
            return Page([value], "")
        fields = members(value)
        return Page([fields.get("value", value)], text_of(fields.get("@iot.nextLink")))
    raise Fault("The answer is cut short or is not JSON. Check that url is a SensorThings service.")
