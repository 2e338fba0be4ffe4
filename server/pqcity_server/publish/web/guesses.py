"""Limits guesses at passwords, for each client apart, so that a guesser blocks only itself."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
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
    lock: Lock = field(default_factory=Lock)


class Guesses:
    def __init__(self) -> None:
        self._clients, self._lock = OrderedDict[str, _Client](), Lock()

    def check(self, client: str, guess: bytes, is_right: Callable[[], bool], now: float) -> Verdict:
        """`guess` is a digest of all that decides `is_right`. One wrong password, sent again and
        again by an outdated script, is one guess, and is hashed once."""
        with self._lock:
            known = self._clients[client] = self._clients.pop(client, _Client())
            if len(self._clients) > MAX_CLIENTS:
                self._clients.popitem(last=False)
        with known.lock:
            if not known.guesses.take(now):
                return Verdict.TOO_MANY
            is_repeat = guess == known.last_wrong
            right = not is_repeat and is_right()
            if right or is_repeat:
                known.guesses.give(1)
            if not right:
                known.last_wrong = guess
            return Verdict.RIGHT if right else Verdict.WRONG


def client_address(peer: str, forwarded_for: str, proxies: Iterable[str]) -> str:
    """The nearest address that is not one of `proxies`. Of IPv6, the /64, which one host owns."""
    address, hops = _address(peer), forwarded_for.split(",")
    with suppress(ValueError):  # a hop that is no address counts as the proxy that reported it
        while hops and is_among(str(address), proxies):
            address = _address(hops.pop().strip())
    return str(ip_network((address, 64), strict=False) if address.version == 6 else address)


def is_among(peer: str, networks: Iterable[str]) -> bool:
    return any(_address(peer) in ip_network(each, strict=False) for each in networks)


def _address(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
