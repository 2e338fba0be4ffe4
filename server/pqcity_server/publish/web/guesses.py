"""Limits guesses at the password, for each client apart, so that a guesser blocks only itself.

A client is an address. A browser that has once given the password gets a cookie, and is from then
on a client of its own, even behind a guesser's address. The cookie never replaces the password.
"""

import hmac
import secrets
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from threading import Lock

from pqcity_core.rate import Bucket

FREE_GUESSES, SECONDS_A_GUESS = 10, 60
MAX_CLIENTS = 10_000  # beyond this, the one that has been quiet longest is forgotten


class Verdict(Enum):
    RIGHT = auto()
    WRONG = auto()
    TOO_MANY = auto()  # the password was not looked at


@dataclass
class _Client:
    guesses: Bucket = field(default_factory=lambda: Bucket(FREE_GUESSES, 1 / SECONDS_A_GUESS))
    last_wrong: bytes = b""


class Guesses:
    def __init__(self, password: str, secret: str) -> None:
        """Without `secret`, cookies cannot be made, and so cannot be used to test passwords."""
        self._key = hmac.digest(secret.encode(), password.encode(), "sha256")
        self._right = self._digest("password", password)
        self._clients, self._lock = OrderedDict[str, _Client](), Lock()

    def check(self, client: str, password: str, now: float) -> Verdict:
        """One wrong password, sent again and again by an outdated script, is one guess."""
        given = self._digest("password", password)
        with self._lock:
            known = self._clients[client] = self._clients.pop(client, _Client())
            if len(self._clients) > MAX_CLIENTS:
                self._clients.popitem(last=False)
            if not known.guesses.take(now):
                return Verdict.TOO_MANY
            right = hmac.compare_digest(given, self._right)
            if right or given == known.last_wrong:
                known.guesses.give(1)
            if not right:
                known.last_wrong = given
            return Verdict.RIGHT if right else Verdict.WRONG

    def new_cookie(self) -> str:
        return self._cookie(secrets.token_hex(8))

    def is_ours(self, cookie: str) -> bool:
        return hmac.compare_digest(cookie.encode(), self._cookie(cookie.partition(".")[0]).encode())

    def _cookie(self, browser: str) -> str:
        return f"{browser}.{self._digest('browser', browser).hex()}"

    def _digest(self, purpose: str, text: str) -> bytes:
        return hmac.digest(self._key, f"{purpose} {text}".encode(), "sha256")


def client_address(peer: str, forwarded_for: str, proxies: Iterable[str]) -> str:
    """The nearest address that is not one of `proxies`. Of IPv6, the /64, which one host owns."""
    networks = [ip_network(proxy, strict=False) for proxy in proxies]
    address, hops = _address(peer), forwarded_for.split(",")
    with suppress(ValueError):  # a hop that is no address counts as the proxy that reported it
        while hops and any(address in network for network in networks):
            address = _address(hops.pop().strip())
    return str(ip_network((address, 64), strict=False) if address.version == 6 else address)


def _address(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
