"""Finds whose name and password a request gives.

Guesses are counted by address. A browser that has once logged in gets a cookie, and is from then on
a client of its own, even behind a guesser's address. The cookie never replaces the password. It
counts only for the password that earned it, so no user can make cookies to guess another's.
"""

import hmac
import secrets
import time
from functools import partial
from threading import Lock
from typing import NamedTuple

from ...config import accounts
from ...config.accounts import Account, Accounts
from ...query.restricted import Share
from .guesses import Guesses, Verdict
from .visitors import Visitor


class Login(NamedTuple):
    verdict: Verdict
    visitor: Visitor | None = None
    cookie: str | None = None  # a new one for the browser


class Logins:
    def __init__(self, shared_password: str | None, secret: str) -> None:
        """Without `secret`, cookies cannot be made, and so cannot be used to test passwords."""
        self._shared, self._key, self._guesses = shared_password, secret.encode(), Guesses()
        self._verified: set[bytes] = set()  # digests, since each request gives the password again
        self._hashing = Lock()  # so that guessers take one core at most, and one hash's memory

    def check(self, known: Accounts, name: str, password: str, address: str, cookie: str) -> Login:
        """The shared password goes with any name."""
        account = known.get(name)
        hash, now = account and account.hash, time.monotonic()
        ways = {}  # by what the password is tested against, the test and who passes it
        if self._shared:
            ways[self._shared] = partial(self.is_shared, password), Visitor(None)
        if account and hash:
            ways[hash] = partial(self._is_hashed, password, hash), visitor_with(account)
        for held, (is_right, visitor) in ways.items():
            if self._is_earned(cookie, held):
                guess = self._digest("guess", password)
                if self._guesses.check(cookie, guess, is_right, now) is Verdict.RIGHT:
                    return Login(Verdict.RIGHT, visitor)
        passed: list[str] = []

        def is_any_right() -> bool:
            passed.extend(held for held, (is_right, _) in ways.items() if not passed and is_right())
            if known.by_name and not (passed or hash):
                with self._hashing:  # or the time taken would tell which names have accounts
                    accounts.hash_of(password)
            return bool(passed)

        guess = self._digest("guess", accounts.normal_name(name), hash or "", password)
        verdict = self._guesses.check(address, guess, is_any_right, now)
        if verdict is not Verdict.RIGHT:
            return Login(verdict)
        return Login(verdict, ways[passed[0]][1], self._cookie(secrets.token_hex(8), passed[0]))

    def is_shared(self, password: str) -> bool:
        given, right = (self._digest("shared", each or "") for each in (password, self._shared))
        return hmac.compare_digest(given, right)

    def _is_hashed(self, password: str, hash: str) -> bool:
        if (digest := self._digest("verified", hash, password)) not in self._verified:
            with self._hashing:
                if not accounts.is_password(password, hash):
                    return False
            self._verified.add(digest)
        return True

    def _is_earned(self, cookie: str, held: str) -> bool:
        ours = self._cookie(cookie.partition(".")[0], held)
        return hmac.compare_digest(cookie.encode(), ours.encode())

    def _cookie(self, browser: str, held: str) -> str:
        return f"{browser}.{self._digest('browser', browser, held).hex()}"

    def _digest(self, *texts: str) -> bytes:
        return hmac.digest(self._key, repr(texts).encode(), "sha256")


def visitor_with(account: Account) -> Visitor:
    return Visitor(Share(account.districts) if account.districts else None, account.name)
