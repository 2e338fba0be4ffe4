"""Tells the server why a node cannot reach it in the usual way.

Each report is a probe over HTTP: signed by the node's identity, granted nothing, and with one fixed
word for the cause. So it needs no pair, and gives away nothing of node.toml.
"""

import logging
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.sync import Trouble
from pqcity_core.transport import pauses
from pqcity_crypto import CryptoError

from ..settings import config
from ..uplink import probe
from ..uplink.credentials import LOCK, Credentials
from ..uplink.link import Link, RequestLink, http_client
from ..uplink.probe import NoAnswer, Probe, Question
from ..uplink.session import Session
from ..uplink.settings import UplinkSettings

REPORT_SECONDS = 5  # that a failing start waits for the server's answer
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 10, 3600


class AccountWatch:
    """A revoked node's broker account is closed, so only HTTP can bring the signed refusal."""

    def __init__(self, credentials: Credentials, session: Session, url: str | None) -> None:
        """`url` is that of node.toml."""
        self._credentials, self._session, self._url = credentials, session, url
        self._question = Question(credentials, Trouble.ACCOUNT_REFUSED)
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._http: RequestLink | None = None  # while the server has been told of a refused account
        self._due: float | None = None
        self._pauses = pauses(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)

    def tick(self, now: float, link: Link) -> None:
        while not self._answers.empty():
            with suppress(Refused):
                if self._question.terms(self._answers.get()).refusal == Reason.REVOKED:
                    self._session.revoked()
        if link.ready:
            if self._http:
                self._session.prompt()  # a granted sync takes the report back
            self.close()
        elif probe.is_account_refused(link.problem):
            if self._due is None:
                self._due = now + probe.GRACE_SECONDS
            elif now >= self._due:
                self._due = now + next(self._pauses)
                url = self._url or self._credentials.membership.url
                self._http = self._http or RequestLink(http_client(url), self._answers.put, None)
                self._http.send(self._question.frame())

    def close(self) -> None:
        if self._http:
            self._http.close()
        self._http = self._due = None


def report_broken_config(folder: Path) -> None:
    """If node.toml is what keeps the node from starting. Logs nothing and raises nothing.

    systemd starts a failing node again and again, so it reports once until the next granted sync.
    """
    with suppress(PqcityError, CryptoError, OSError):
        credentials = Credentials(folder)
        if credentials.membership.reported_broken or not _is_broken(folder):
            return
        if lock := files.lock(folder / LOCK):  # else a node runs, and its heartbeat says so
            with lock:
                if _is_answered(credentials):
                    credentials.update(reported_broken=True)


def _is_broken(folder: Path) -> bool:
    try:
        config.load_runnable(folder)
    except (PqcityError, CryptoError, OSError):
        return True
    return False


def _is_answered(credentials: Credentials) -> bool:
    """At the address from the server, since node.toml cannot say of another."""
    logging.getLogger(RequestLink.__module__).disabled = True
    try:
        with closing(Probe(credentials, UplinkSettings(transport="http"))) as asking:
            asking.terms(Trouble.BROKEN_CONFIG, REPORT_SECONDS)
    except PqcityError as error:
        return not isinstance(error, NoAnswer)
    return True
