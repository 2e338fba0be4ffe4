"""The accounts of those who read the web port.

They are in `keys/`, so that whoever can write to the database gains no way in. The file holds
Argon2id hashes, and the id of each account that was removed, so that no backup brings one back.
"""

import secrets
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from msgspec import Struct

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

FILE = "keys/accounts.json"
_COST = {"memory_cost": 19 * 1024, "iterations": 2, "lanes": 1}  # KiB


class Account(Struct, frozen=True):
    id: str  # an account that replaces it has another
    name: str
    districts: tuple[str, ...]  # names or patterns; with none, it sees everything
    hash: str | None  # None if only a proxy can log it in
    added: float

    def __repr__(self) -> str:
        return f"Account({self.name!r})"


class Accounts(Struct, frozen=True):
    by_name: dict[str, Account] = {}
    removed: frozenset[str] = frozenset()  # ids
    was_public: bool = False  # whether a series ever was, so that others may reach the port

    def get(self, name: str) -> Account | None:
        return self.by_name.get(normal_name(name))

    def were_ever_needed(self) -> bool:
        return bool(self.by_name or self.removed or self.was_public)

    def without(self, ids: Iterable[str]) -> "Accounts":
        removed = self.removed.union(ids)
        kept = {name: each for name, each in self.by_name.items() if each.id not in removed}
        return Accounts(kept, removed, self.was_public)


def load(folder: Path) -> Accounts:
    """As they are at this moment."""
    try:
        return decode((folder / FILE).read_bytes(), str(folder / FILE))
    except FileNotFoundError:
        return Accounts()


@lru_cache(1)
def decode(data: bytes, where: str) -> Accounts:
    try:
        return msgspec.json.decode(data, type=Accounts)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise PqcityError(
            f"{where} is damaged, so nobody can log in. Use `pqcity server restore`, or move it "
            "away and add the users again."
        ) from None


def save(folder: Path, accounts: Accounts) -> None:
    files.save(folder / FILE, accounts)


def hash_of(password: str) -> str:
    hasher = Argon2id(salt=secrets.token_bytes(16), length=32, **_COST)  # type: ignore[arg-type]
    return hasher.derive_phc_encoded(_encoded(password))


def is_password(password: str, hash: str) -> bool:
    try:
        Argon2id.verify_phc_encoded(_encoded(password), hash)
    except InvalidKey:
        return False
    return True


def _encoded(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFC", password).encode(errors="surrogateescape")


def normal_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().lower())
