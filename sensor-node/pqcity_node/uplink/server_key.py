"""The server's KEM key, which comes in the terms, a piece with each sync."""

import math

import pqcity_crypto as crypto
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.keys import Encapsulator, PublicKey
from pqcity_core.protocol.sync import Terms
from pqcity_core.protocol.trial import TrialTerms


class ServerKey:
    def __init__(self) -> None:
        self.algorithm, self.id, self.data = "", b"", b""  # `data` may be only its start
        self.changed = -math.inf  # when the terms last named another key

    def start_with(self, algorithm: str, saved: PublicKey | None) -> None:
        """`saved` spares the download if it is still the server's key."""
        self.algorithm = algorithm
        self.id, self.data = (saved.id, saved.data) if saved else (b"", b"")

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.algorithm, self.data)

    def add_piece(
        self, terms: Terms | TrialTerms, backend: str | None, now: float
    ) -> Encapsulator | None:
        """None until the key is whole. Raises `Refused` if it is no key of its algorithm."""
        if terms.kem_key != self.id:
            self.id, self.data, self.changed = terms.kem_key, b"", now
        self.data = self.data[: terms.offset] + terms.piece
        if self.public.id != self.id:
            return None
        try:
            kem = Encapsulator(self.public, backend)
            kem.encapsulate()  # some back ends look at a key only when it is used
        except crypto.CryptoError:
            self.id = self.data = b""
            raise Refused(Reason.MALFORMED) from None
        return kem
