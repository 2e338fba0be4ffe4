"""The chain of root keys, and the secret from which broker passwords are derived."""

import hmac
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused, encode
from pqcity_core.protocol.keys import DEFAULT_SIGNATURE, SecretKey, Signer
from pqcity_core.protocol.roots import Root

from . import next_root


class Lineage(Struct):
    chain: list[Root]
    broker_secret: bytes

    def __repr__(self) -> str:
        return f"Lineage({len(self.chain)} roots)"


def lineage_path(folder: Path) -> Path:
    return folder / "keys" / "roots.json"


def secret_path(folder: Path, fingerprint: bytes) -> Path:
    return folder / "keys" / next_root.file_name(fingerprint)


class Roots:
    """As the files stood when this was made."""

    def __init__(self, folder: Path) -> None:
        self._lineage = files.load(lineage_path(folder), Lineage)
        self.chain = self._lineage.chain
        self.current = self.chain[-1]
        self.fingerprints = [root.key.fingerprint for root in self.chain]
        self.ids = {root.key.id for root in self.chain}
        self.key = files.load(secret_path(folder, self.fingerprints[-1]), SecretKey)
        self.signer = Signer(self.key)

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
    (folder / "keys").mkdir(0o700, exist_ok=True)
    _extend(folder, Lineage([], os.urandom(32)), _new_key())


def roll_over(folder: Path, file: Path | None = None) -> Roots:
    """Moves to the announced successor, announces the next, and erases the old root's secret.
    `file` holds the successor, if it has been taken off the machine.

    If the last roll-over was cut short, this finishes it instead.
    """
    with lock(folder):  # two at once would announce two successors, and split the fleet
        lineage = files.load(lineage_path(folder), Lineage)
        chain, wanted = lineage.chain, lineage.chain[-1].successor
        if len(chain) < 2 or not secret_path(folder, chain[-2].key.fingerprint).exists():
            key = next_root.read(file, wanted) if file else next_root.find(folder, wanted)
            _extend(folder, lineage, key)
        erase_retired(folder, roots := Roots(folder))
    return roots


def erase_retired(folder: Path, roots: Roots) -> None:
    """Leaves only the current root in `keys/`, and only its successor beside the folder."""
    kept = secret_path(folder, roots.fingerprints[-1])
    for fingerprint in reversed(roots.fingerprints):
        for path in next_root.copies(folder, fingerprint):
            if path != kept:
                next_root.erase(path)


def move_next_out(folder: Path) -> None:
    """Takes the next root out of `keys/`, if it is there and can go. `doctor` tells if it stays."""
    with suppress(PqcityError, OSError):
        if secret_path(folder, load_chain(folder)[-1].successor).exists():
            with lock(folder):
                next_root.move_out(folder, load_chain(folder)[-1].successor)


def hand_over_next(folder: Path, file: Path) -> Path:
    """Moves the next root to `file`, or into it if it is a folder. Returns where it went."""
    with lock(folder):
        return next_root.hand_over(folder, load_chain(folder)[-1].successor, file)


def next_root_request(folder: Path) -> str | None:
    """What the operator should do about the next root. None once it has left the machine."""
    if not (path := next_root.waiting(folder, load_chain(folder)[-1].successor)):
        return None
    where = "in the server's own folder" if path.parent == folder / "keys" else "on this machine"
    return (
        f"The next root is {where}, at {path}, and in no backup. Move it to a safe place "
        "elsewhere, such as a USB stick, with `pqcity server next-root FILE`."
    )


def lock(folder: Path, *, shared: bool = False) -> IO[bytes]:
    if held := files.lock(folder / "keys" / "roots.lock", shared=shared):
        return held
    raise PqcityError("Another command is using the root keys. Try again when it is done.")


def _new_key() -> SecretKey:
    return SecretKey.generate(crypto.signature(DEFAULT_SIGNATURE))


def _extend(folder: Path, lineage: Lineage, key: SecretKey) -> None:
    """Both secrets are on disk before the chain names them."""
    next_root.keep(folder, successor := _new_key())
    files.save(secret_path(folder, key.public.fingerprint), key)
    lineage.chain.append(Root.announce(Signer(key), successor.public))
    files.save(lineage_path(folder), lineage)
