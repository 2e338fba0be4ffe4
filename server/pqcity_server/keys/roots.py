"""The chain of root keys, and the secret from which broker passwords are derived."""

import hmac
import os
import time
from pathlib import Path

from msgspec import Struct

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused, decode, encode
from pqcity_core.protocol.keys import DEFAULT_SIGNATURE, SecretKey, Signer
from pqcity_core.protocol.roots import Certificate, Root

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


def create(folder: Path, db: Database) -> None:
    _extend(folder, Lineage([], os.urandom(32)), _new_root(folder))
    register(db, Roots(folder))


def roll_over(folder: Path, db: Database) -> Roots:
    """Moves to the announced successor, announces the next, and erases the old root's secret."""
    lineage = files.load(lineage_path(folder), Lineage)
    old = lineage.chain[-1]
    successor = secret_path(folder, old.successor)
    if not successor.exists():
        raise PqcityError(f"The announced successor is missing. Put it back as {successor}.")
    _extend(folder, lineage, files.load(successor, SecretKey))
    roots = Roots(folder)
    register(db, roots)
    files.erase(secret_path(folder, old.key.fingerprint))
    return roots


def register(db: Database, roots: Roots) -> None:
    """Notes the current root, and has it certify every identity that an earlier one did."""
    key, now = roots.current.key, time.time()
    with db.transaction():
        retire = "UPDATE server_key SET retired = ?, erased = ? WHERE kind = 'root' AND id != ?"
        db.change(retire + " AND retired IS NULL", now, now, key.id)
        row = (key.id, "root", key.algorithm, now, None, None)
        db.insert("server_key", [row], "ON CONFLICT DO NOTHING")
        for node, id, old in db.rows("SELECT node, id, certificate FROM identity"):
            try:
                subject = decode(old, Certificate).check(roots.chain)
            except Refused:
                continue  # left as it is, for the audit to find
            new = encode(Certificate.issue(roots.signer, subject.node, subject.identity))
            db.change(
                "UPDATE identity SET certificate = ? WHERE node = ? AND id = ?", new, node, id
            )


def _new_root(folder: Path) -> SecretKey:
    key = SecretKey.generate(crypto.signature(DEFAULT_SIGNATURE))
    files.save(secret_path(folder, key.public.fingerprint), key)
    return key


def _extend(folder: Path, lineage: Lineage, key: SecretKey) -> None:
    lineage.chain.append(Root.announce(Signer(key), _new_root(folder).public))
    files.save(lineage_path(folder), lineage)
