"""Where the server is to be found: a move's part of a sync, and when to change over. No sockets.

A node changes to an address only on terms that came from there, for a nonce of its own, under its
own root or a successor. It keeps the addresses that it has left, so that it finds its server again
after a move that was called off, or that a thief of the root announced.
"""

from typing import NamedTuple

from pqcity_core.protocol.address import AddressReport, Announcement, Progress
from pqcity_core.protocol.allow import may_anchor
from pqcity_core.protocol.enrolment import Account
from pqcity_core.protocol.sync import Terms
from pqcity_core.rate import Bucket

from .credentials import Address, Credentials, Membership
from .settings import UplinkSettings

MAX_EARLIER = 8


class Situation(NamedTuple):
    """How the node fares at its present address."""

    is_silent: bool
    store: bytes  # that receipted its batches there


def announced(known: Membership, announcement: Announcement) -> Address:
    """The node's broker account moves with the server. One that has none stays without."""
    account, to = known.broker, announcement.broker
    account = account or next((each.broker for each in known.earlier if each.broker), None)
    broker = None
    if account and to:
        broker = Account(to.host, to.port, account.username, account.password, to.certificate)
    return Address(announcement.url, broker, announcement.coap_port)


def awaited(known: Membership) -> Address | None:
    """The announced address, unless the node is there."""
    address = known.announcement and announced(known, known.announcement)
    return address if address and not address.is_same(known.address) else None


def uses_broker(address: Address, config: UplinkSettings) -> bool:
    return config.transport == "mqtt" or bool(address.broker and not config.transport)


def is_pinned(known: Membership, address: Address, config: UplinkSettings) -> bool:
    """Whether node.toml keeps the node from `address`."""
    if address.broker and uses_broker(address, config):
        own, given = config.broker, address.broker
        if own.password and not _may_have_password(known, given, is_named=bool(own.host)):
            return True
        return (own.host or given.host, own.port or given.port) != (given.host, given.port)
    return (config.server or address.url).rstrip("/") != address.url.rstrip("/")


def _may_have_password(known: Membership, broker: Account, *, is_named: bool) -> bool:
    """The server does not know a password in node.toml. So it can send that to no other host, and
    cannot take away or replace the certificate that guards it."""
    used = (each.broker for each in (known.address, *known.earlier) if each.broker)
    return any(
        (is_named or each.host == broker.host) and each.certificate in (None, broker.certificate)
        for each in used
    )


def should_change(
    known: Membership, config: UplinkSettings, to: Address, terms: Terms, present: Situation
) -> bool:
    """`terms` came from `to` just now, and are authentic."""
    held, said = known.announcement, terms.address
    if terms.roots:  # the present server has not shown this root, and may be a thief of the last
        algorithm = terms.roots[-1].key.algorithm
        is_usual = algorithm == known.root.key.algorithm
        return is_usual or may_anchor(algorithm, "signature", config.allow)
    points_away = bool(said and not announced(known, said).is_same(to))
    is_later = bool(said and said != held and said.serial >= (held.serial if held else 0))
    if (wanted := awaited(known)) and wanted.is_same(to):
        return not (points_away and is_later)  # or the move has been called off, or overtaken
    if is_later and not points_away:
        return True
    # A machine that the server has left must not receipt readings into a store that nobody reads.
    return present.is_silent and (not points_away or terms.store == present.store)


def change_to(credentials: Credentials, to: Address, terms: Terms) -> None:
    """Past the limit the oldest addresses stay, so that a thief's moves cannot push them out."""
    known = credentials.membership
    earlier = [each for each in known.earlier if not each.is_same(to)][: MAX_EARLIER - 1]
    credentials.update(
        url=to.url,
        broker=to.broker,
        coap_port=terms.coap_port,
        earlier=(*earlier, known.address),
        announcement=_latest(known.announcement, terms),
    )


def _latest(held: Announcement | None, terms: Terms) -> Announcement | None:
    """What an earlier root announced does not outlast it."""
    said = terms.address
    if terms.roots or not held or (said and said.serial >= held.serial):
        return said
    return held


class AddressExchange:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._told: AddressReport | None = None
        self._syncs = Bucket(burst=10, per_second=1 / 60)

    def report(self, config: UplinkSettings) -> AddressReport:
        known = self._credentials.membership
        if not (held := known.announcement):
            return AddressReport()
        address = announced(known, held)
        progress = Progress.ARRIVED if address.is_same(known.address) else Progress.WAITING
        is_elsewhere = is_pinned(known, address, config)
        return AddressReport(held.serial, held.id, Progress.PINNED if is_elsewhere else progress)

    def is_unsettled(self, config: UplinkSettings) -> bool:
        """Whether the node has yet to say what it has heard."""
        return self._told is not None and self._told != self.report(config)

    def take_turn(self, config: UplinkSettings, now: float) -> bool:
        """Whether to sync for the report's sake, which has a bounded rate."""
        return self.is_unsettled(config) and self._syncs.take(now)

    def answered(self, terms: Terms, told: AddressReport | None) -> None:
        """`terms` are authentic, and answer a sync that reported `told`. A server that shows a
        new root takes no note of that report."""
        known, self._told = self._credentials.membership, AddressReport() if terms.roots else told
        self._credentials.update(
            announcement=_latest(known.announcement, terms),
            earlier=known.earlier[-1:] if terms.roots else known.earlier,
        )
