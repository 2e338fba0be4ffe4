"""Tells the server, by a probe over HTTP, that the broker refuses the node's account."""

from contextlib import suppress
from queue import SimpleQueue

from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.sync import Trouble
from pqcity_core.transport import pauses

from ..uplink import probe
from ..uplink.credentials import Credentials
from ..uplink.link import Link, RequestLink, http_client
from ..uplink.probe import Question
from ..uplink.session import Session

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
