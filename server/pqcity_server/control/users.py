"""`server user add` and `remove`."""

import re
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import structs

from pqcity_core.errors import PqcityError

from ..config.accounts import Account, hash_of, load, normal_name, save
from .registry import one_at_a_time

SHORTEST_PASSWORD = 12
_NAME = re.compile(r"\w[\w.@+'\\-]{0,127}")


def add(
    folder: Path,
    name: str,
    password: str | None,
    districts: Iterable[str] = (),
    *,
    replace: bool = False,
) -> Account:
    name, districts = normal_name(name), tuple(each.strip() for each in districts)
    if not _NAME.fullmatch(name):
        raise PqcityError(
            f"{name!r} will not do as a name. Use up to 128 letters, digits and . @ + ' \\ _ -"
        )
    if not all(each and each.isprintable() for each in districts):
        raise PqcityError("A district is a name or a pattern, on one line.")
    if password is not None and len(password) < SHORTEST_PASSWORD:
        raise PqcityError(f"A password has at least {SHORTEST_PASSWORD} characters.")
    hash = None if password is None else hash_of(password)
    account = Account(secrets.token_hex(16), name, districts, hash, time.time())
    with one_at_a_time(folder):
        held = load(folder)
        if earlier := held.get(name):
            if not replace:
                raise PqcityError(f"{name} has an account. To make it anew, add --replace.")
            held = held.without([earlier.id])
        save(folder, structs.replace(held, by_name=held.by_name | {name: account}))
    return account


def remove(folder: Path, name: str) -> Account:
    with one_at_a_time(folder):
        held = load(folder)
        if not (account := held.get(name)):
            raise PqcityError(f"There is no user {name!r}. `pqcity server user list` lists them.")
        save(folder, held.without([account.id]))
    return account


def note_public(folder: Path) -> None:
    """So that closing the last public series does not open the port to whoever reached that."""
    with one_at_a_time(folder):
        if not (held := load(folder)).was_public:
            save(folder, structs.replace(held, was_public=True))


def new_password() -> str:
    """96 random bits, in groups that can be read aloud."""
    return secrets.token_bytes(12).hex("-", 2)
