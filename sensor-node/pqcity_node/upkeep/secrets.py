"""The secrets in a node's own settings, so that they can be hidden wherever they turn up."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, unquote_plus

from msgspec import structs, to_builtins

from pqcity_core.disk import config as toml
from pqcity_core.errors import PqcityError

from ..inputs.command.arguments import SHORTEST_SECRET, forms
from ..readings.redaction import may_name_a_password, redact
from ..settings.merge import InForce
from ..uplink.credentials import Membership

SHORTEST_KEY = 8  # in a query, under a name that is not known as a password's
_ACCOUNT = re.compile(r"://([^/@:]*)(?::([^/]*))?@")
_PARAMETER = re.compile(r"[?&]([^$=&#][^=&#]*)=([^&#]+)")


def own_secrets(folder: Path, settings: InForce, known: Membership) -> set[str]:
    """Without those that the server has set. A gateway's own file counts too."""
    config = settings.config
    sources = [source for source in config.source if source not in settings.server_sources]
    password = known.broker and known.broker.password
    tables = [structs.replace(config, source=sources), {"password": password}]
    for path in folder.glob("*.toml"):
        with suppress(PqcityError, OSError):
            tables.append(toml.load(path, dict))
    return secrets_of(tables)


def hide_secrets(text: str, folder: Path, settings: InForce, known: Membership) -> str:
    """The server's go last, since it could choose one that overlaps another."""
    text = redact(text, own_secrets(folder, settings, known))
    return redact(text, secrets_of(settings.server_sources))


def secrets_of(settings: object) -> set[str]:
    """Each in the forms in which a program may quote it."""
    found = {form for secret in _secrets_in(to_builtins(settings)) for form in forms(secret)}
    return {secret for secret in found if len(secret) >= SHORTEST_SECRET}


def _secrets_in(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _secrets_in(each, str(name))
        if value.get("username") and value.get("password"):
            yield _basic(value["username"], value["password"])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _secrets_in(each, key)
    elif isinstance(value, str) and key != "key" and may_name_a_password(key):
        yield from (value, value.strip().removeprefix("Bearer "))
    elif isinstance(value, str) and "://" in value:
        yield from _secrets_in_address(value)


def _secrets_in_address(url: str) -> Iterator[str]:
    for user, password in _ACCOUNT.findall(url):
        yield from (password or user, _basic(unquote(user), unquote(password)))
    for name, given in _PARAMETER.findall(url):
        if may_name_a_password(name) or len(given) >= SHORTEST_KEY:
            yield from (given, unquote_plus(given))


def _basic(user: str, password: str) -> str:
    """As it stands in an Authorization header."""
    return b64encode(f"{user}:{password}".encode()).decode()
