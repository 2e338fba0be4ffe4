"""The ledger copy's part of a sync. The node cannot read the copy: it only keeps it for the server,
and hands it back when the server finds that it has gone back to a snapshot."""

from pqcity_core.protocol.limits import LEDGER_COPY_ID_BYTES
from pqcity_core.protocol.sync import Terms

from .credentials import Credentials


class HeldCopy:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials, self._is_wanted = credentials, False

    def report(self) -> bytes:
        """Its id or, if the server has asked for it, all of it."""
        copy = self._credentials.membership.ledger_copy
        return copy if self._is_wanted else copy[:LEDGER_COPY_ID_BYTES]

    def answered(self, terms: Terms) -> bool:
        """Whether to sync again before sealing anything. Never twice in a row, so that no server
        can keep the node from sending."""
        if terms.ledger_copy is not None:
            self._credentials.update(ledger_copy=terms.ledger_copy)
        self._is_wanted = terms.wants_ledger_copy and not self._is_wanted
        return self._is_wanted
