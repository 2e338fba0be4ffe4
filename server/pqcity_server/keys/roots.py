"""The chain of root keys, and the secret from which broker passwords are derived."""

import hmac
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from msgspec import Struct

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused, decode, encode
from pqcity_core.protocol.keys import DEFAULT_SIGNATURE, SecretKey, Signer
from pqcity_core.protocol.roots import Certificate, Root, follow

from ..db import Database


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


def create(folder: Path, db: Database) -> None:
    _extend(folder, Lineage([], os.urandom(32)), _new_root(folder))
    roots = Roots(folder)
    with db.transaction():
        certify(db, roots, since=roots.current)


def roll_over(folder: Path, db: Database) -> Roots:
    """Moves to the announced successor, announces the next, and erases the old root's secret.

    If the last roll-over was cut short, this finishes it instead.
    """
    with _lock(folder):  # two at once would announce two successors, and split the fleet
        lineage = files.load(lineage_path(folder), Lineage)
        if not _unfinished(folder, lineage.chain):
            _extend(folder, lineage, _successor(folder, lineage.chain[-1]))
        roots = Roots(folder)
        with db.transaction():
            certify(db, roots, since=roots.chain[-2])
        erase_retired(folder, roots)
    return roots


@contextmanager
def settled(folder: Path) -> Iterator[list[Root]]:
    """The chain. Within the block, its last root is the one that the certificates are from."""
    with _lock(folder, shared=True):
        chain = load_chain(folder)
        if _unfinished(folder, chain):
            raise PqcityError("A roll-over was cut short. Run `pqcity server rotate --root` again.")
        yield chain


def certify(db: Database, roots: Roots, since: Root) -> None:
    """Inside a transaction: notes the current root, and has it certify every identity.

    Only certificates from `since` on are renewed, or one that a thief of an older root slipped
    into the database would come out genuine.
    """
    key, now = roots.current.key, time.time()
    retire = "UPDATE server_key SET retired = ?, erased = ? WHERE kind = 'root' AND id != ?"
    db.change(retire + " AND retired IS NULL", now, now, key.id)
    row = (key.id, "root", key.algorithm, now, None, None)
    db.insert("server_key", [row], "ON CONFLICT DO NOTHING")
    earlier = roots.since(since.key.fingerprint)[:-1]
    for node, id, old in db.rows("SELECT node, id, certificate FROM identity") if earlier else ():
        try:
            subject = decode(old, Certificate).check(earlier)
        except Refused:
            continue  # current already, or left for the audit to find
        new = encode(Certificate.issue(roots.signer, subject.node, subject.identity))
        db.change("UPDATE identity SET certificate = ? WHERE node = ? AND id = ?", new, node, id)


def erase_retired(folder: Path, roots: Roots) -> None:
    for fingerprint in roots.fingerprints[:-1]:
        files.erase(secret_path(folder, fingerprint))


def _lock(folder: Path, *, shared: bool = False) -> IO[bytes]:
    if lock := files.lock(folder / "keys" / "roots.lock", shared=shared):
        return lock
    raise PqcityError("Another command is using the root keys. Try again when it is done.")


def _unfinished(folder: Path, chain: list[Root]) -> bool:
    """Erasing the old secret is a roll-over's last step. The database has no say in this."""
    return len(chain) > 1 and secret_path(folder, chain[-2].key.fingerprint).exists()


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
