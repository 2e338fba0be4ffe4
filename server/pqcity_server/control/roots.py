"""The chain of root keys, and the secret from which broker passwords are derived."""

import hmac
import os
from pathlib import Path
from typing import IO

from msgspec import Struct

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused, encode
from pqcity_core.protocol.keys import DEFAULT_SIGNATURE, SecretKey, Signer
from pqcity_core.protocol.roots import Root, follow


class Lineage(Struct):
    chain: list[Root]
    broker_secret: bytes

    def __repr__(self) -> str:
        return f"Lineage({len(self.chain)} roots)"


def lineage_path(folder: Path) -> Path:
    return folder / "keys" / "roots.json"


def secret_path(folder: Path, fingerprint: bytes) -> Path:
    return folder / "keys" / f"root-{fingerprint[:8].hex()}.key"


class Roots:
    """As the files stood when this was made."""

    def __init__(self, folder: Path) -> None:
        self._lineage = files.load(lineage_path(folder), Lineage)
        self.chain = self._lineage.chain
        self.current = self.chain[-1]
        self.fingerprints = [root.key.fingerprint for root in self.chain]
        self.ids = {root.key.id for root in self.chain}
        self.signer = Signer(files.load(secret_path(folder, self.fingerprints[-1]), SecretKey))

    def since(self, fingerprint: bytes) -> list[Root]:
        if fingerprint not in self.fingerprints:
            raise Refused(Reason.UNKNOWN_ROOT)
        return self.chain[self.fingerprints.index(fingerprint) :]

    def password(self, account: str, identity: bytes = b"") -> str:
        """Derived, so that none is stored and a restore can make every account again."""
        return hmac.digest(self._lineage.broker_secret, encode((account, identity)), "sha256").hex()


def load_chain(folder: Path) -> list[Root]:
    """The public half, for those that need no secret."""
    return files.load(lineage_path(folder), Lineage).chain


def create(folder: Path) -> None:
    _extend(folder, Lineage([], os.urandom(32)), _new_root(folder))


def roll_over(folder: Path) -> Roots:
    """Moves to the announced successor, announces the next, and erases the old root's secret.

    If the last roll-over was cut short, this finishes it instead.
    """
    with lock(folder):  # two at once would announce two successors, and split the fleet
        lineage = files.load(lineage_path(folder), Lineage)
        chain = lineage.chain
        if len(chain) < 2 or not secret_path(folder, chain[-2].key.fingerprint).exists():
            _extend(folder, lineage, _successor(folder, chain[-1]))
        erase_retired(folder, roots := Roots(folder))
    return roots


def erase_retired(folder: Path, roots: Roots) -> None:
    for fingerprint in roots.fingerprints[:-1]:
        files.erase(secret_path(folder, fingerprint))


def lock(folder: Path, *, shared: bool = False) -> IO[bytes]:
    if held := files.lock(folder / "keys" / "roots.lock", shared=shared):
        return held
    raise PqcityError("Another command is using the root keys. Try again when it is done.")


def _successor(folder: Path, root: Root) -> SecretKey:
    path = secret_path(folder, root.successor)
    key = files.load(path, SecretKey) if path.exists() else None
    if not key or key.public.fingerprint != root.successor:  # no node would follow another
        raise PqcityError(f"The announced successor is missing. Put it back as {path}.")
    return key


def _new_root(folder: Path) -> SecretKey:
    key = SecretKey.generate(crypto.signature(DEFAULT_SIGNATURE))
    files.save(secret_path(folder, key.public.fingerprint), key)
    return key


def _extend(folder: Path, lineage: Lineage, key: SecretKey) -> None:
    lineage.chain.append(Root.announce(Signer(key), _new_root(folder).public))
    follow(lineage.chain[0].key.fingerprint, lineage.chain)  # a damaged key must not take over
    files.save(lineage_path(folder), lineage)
