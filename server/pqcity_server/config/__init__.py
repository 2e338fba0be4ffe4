"""Reads and saves `server.toml`. Its last good copy holds while the file has a mistake."""

import json
import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from stat import S_IMODE
from typing import NamedTuple

from pqcity_core.disk import config, files
from pqcity_core.errors import PqcityError

from . import failed_save
from .policies import POLICIES
from .settings import NEED_RESTART, ServerConfig, address_words
from .template import TEMPLATE

__all__ = ["NEED_RESTART", "ServerConfig", "address_words"]
log = logging.getLogger(__name__)
FILE = "server.toml"
LAST_GOOD = "last-good.toml"  # beside it, and as private
MEND_PAIR = "Take that out, or add it to `allow`."


class InForce(NamedTuple):
    """The settings that hold, and the text that gives them."""

    settings: ServerConfig
    data: bytes
    mistake: str | None = None  # of `server.toml`; these may then be the last good ones


class FailedSave(PqcityError):
    """`server.toml` is not as anybody meant to leave it."""


class RefusedSource(PqcityError):
    """A `[[node.source]]` that no node accepts, in settings that are otherwise sound.

    Release 1.0.0 ran with such files and kept no last good copy, so this never stops a server.
    Where there is no such copy the settings hold, and the nodes that they match refuse them.
    """

    def __init__(self, mistake: str, settings: ServerConfig, data: bytes) -> None:
        super().__init__(mistake)
        self.as_it_is = InForce(settings, data, mistake)


def holds_server(folder: Path) -> bool:
    return (folder / FILE).exists() or (folder / LAST_GOOD).exists()


def require_server(folder: Path) -> None:
    if not holds_server(folder):
        raise PqcityError(
            f"{folder} holds no server. Run `pqcity server init`, or give the right --dir."
        )


def read(folder: Path) -> InForce:
    """`server.toml` itself. Raises at any mistake but a pair that `allow` rules out. That one is
    only named, since what is struck from `allow` must be refused at once."""
    require_server(folder)
    path = folder / FILE
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise FailedSave(f"{path} is missing.") from None
    except OSError as error:
        raise PqcityError(f"{path} cannot be read: {error.strerror}.") from None
    settings = check(data, path, _last_good(folder))
    clash = settings.pair_outside_allow
    return InForce(settings, data, clash and f"{clash}, which `allow` rules out. {MEND_PAIR}")


def check(data: bytes, path: Path, last_good: bytes = b"") -> ServerConfig:
    """The settings in a file's text. `path` is for messages."""
    if damage := failed_save.damage(data, last_good):
        raise FailedSave(f"{path} {damage}")
    if failed_save.is_only_comments(data):
        raise FailedSave(f"{path} holds only comments, and not even `host`.")
    settings = config.parse(data, ServerConfig, path)
    for number, section in enumerate(settings.node, 1):
        try:
            section.check_sources()
        except PqcityError as error:
            raise RefusedSource(f"{path}, [[node]] {number}: {error}", settings, data) from None
    return settings


def in_force(folder: Path) -> InForce:
    """`server.toml`, or else its last good copy. Raises if neither will do."""
    try:
        return read(folder)
    except PqcityError as error:
        data = _last_good(folder)
        if isinstance(error, RefusedSource) and data in (b"", error.as_it_is.data):
            return error.as_it_is
        if data:
            with suppress(PqcityError):
                settings = config.parse(data, ServerConfig, copy := folder / LAST_GOOD)
                return InForce(settings, data, f"{error} The last good settings hold: see {copy}.")
        raise


def load(folder: Path) -> ServerConfig:
    """The settings in force, with a warning if they are not the file's."""
    found = in_force(folder)
    if found.mistake:
        _warn_once(found.mistake)
    return found.settings


def mistake(folder: Path) -> str | None:
    """What is wrong with `server.toml` itself."""
    try:
        return in_force(folder).mistake
    except PqcityError as error:
        return str(error)


def last_good(folder: Path) -> ServerConfig | None:
    """The settings that were last taken up or saved."""
    with suppress(PqcityError):
        if data := _last_good(folder):
            return config.parse(data, ServerConfig, folder / LAST_GOOD)
    return None


def keep_as_last_good(folder: Path, data: bytes) -> None:
    if data != _last_good(folder):
        files.write(folder / LAST_GOOD, data)


def save(folder: Path, data: bytes) -> None:
    """Writes settings that have been checked. The file keeps its mode, and a link its target."""
    path = (folder / FILE).resolve()
    files.write(path, data, S_IMODE(path.stat().st_mode) if path.exists() else 0o600)
    keep_as_last_good(folder, data)


def _last_good(folder: Path) -> bytes:
    with suppress(OSError):
        return (folder / LAST_GOOD).read_bytes()
    return b""


@cache
def _warn_once(mistake: str) -> None:
    log.warning("%s", mistake)


def text(settings: ServerConfig) -> str:
    """The commented file that `server init` writes."""
    algorithms = {}
    for key, default in POLICIES["default"].items():
        value = json.dumps(getattr(settings, key))
        algorithms[key] = "# " * (value == json.dumps(default)) + f"{key} = {value}"
    return TEMPLATE.format(
        **algorithms,
        host=config.quote(settings.host),
        http_port=settings.http_port,
        mqtt_port=settings.mqtt_port,
        web_port=settings.web_port,
        coap_port=f"coap_port = {settings.coap_port}"
        if settings.coap_port
        else "# coap_port = 5683",
        database=f"database = {config.quote(settings.database)}\n" if settings.database else "",
    )
