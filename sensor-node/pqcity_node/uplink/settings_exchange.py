"""The settings' part of a sync: what the node says of them, and what the terms bring."""

from typing import NamedTuple

from pqcity_core.protocol.message import Keys
from pqcity_core.protocol.settings import open_settings
from pqcity_core.protocol.sync import Terms
from pqcity_core.rate import Bucket


class Held(NamedTuple):
    """The version that the node last received, and why it did not apply it, if it did not."""

    version: bytes = b""
    refusal: str | None = None
    overridden: tuple[str, ...] = ()  # the keys for which its own settings win


class Offer(NamedTuple):
    version: bytes
    text: bytes | None  # None if the terms brought no new version
    accepts: list[str]  # the server's algorithms, if the terms listed them

    def __repr__(self) -> str:
        return f"Offer({self.version.hex()})"  # the text may hold a password


class SettingsExchange:
    """Whoever applies settings takes each `offer` and keeps `held` true. Without that, the node
    never asks for them."""

    def __init__(self) -> None:
        self.held: Held | None = None
        self.offer: Offer | None = None
        self._wanted: bytes | None = None  # by the server, as of its last terms
        self._told = Held()
        self._syncs = Bucket(burst=40, per_second=1 / 30)

    @property
    def unsettled(self) -> bool:
        """Whether the node lacks the server's version, or has yet to say what became of it."""
        if self.held is None or self._wanted is None:
            return False
        return self.held.version != self._wanted or self.held != self._told

    def take_turn(self, now: float) -> bool:
        """Whether to sync on the channel for the settings' sake, which has a bounded rate."""
        return self.unsettled and not self.offer and self._syncs.take(now)

    def report(self, *, on_channel: bool) -> Held:
        """A signed sync is not encrypted, and may end up in a proof, so it gives no reason."""
        held = self.held or Held()
        return held._replace(refusal="") if held.refusal and not on_channel else held

    def answered(self, terms: Terms, told: Held, channel: Keys | None) -> bool:
        """Whether the server wants another version. Raises `Refused` if it does not decrypt."""
        is_other, text = not terms.refusal and terms.settings != told.version, None
        if is_other and not terms.settings:
            text = b""
        elif is_other and channel and terms.sealed_settings:
            text = open_settings(terms.sealed_settings, terms, channel)
        self.offer, self._told = Offer(terms.settings, text, terms.accepts), told
        self._wanted = None if terms.refusal else terms.settings
        return is_other
