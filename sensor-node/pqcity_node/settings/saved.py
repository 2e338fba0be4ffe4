"""The server's settings on the node's card."""

import logging
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.settings import read_settings

from ..uplink.settings_exchange import Offer

log = logging.getLogger(__name__)


class Saved(Struct, frozen=True):
    version: bytes = b""
    latest: bytes = b""  # kept even if refused, since an edit of node.toml may admit them
    last_good: bytes = b""
    not_accepted: tuple[str, ...] = ()  # algorithms that they name and the server refuses

    def __repr__(self) -> str:
        return f"Saved({self.version.hex()})"  # the rest may hold passwords

    def after(self, offer: Offer) -> "Saved":
        saved = self
        if offer.text is not None:
            saved = structs.replace(saved, version=offer.version, latest=offer.text)
        if offer.accepts:
            named = _pair(saved.latest) | _pair(saved.last_good)
            saved = structs.replace(saved, not_accepted=tuple(sorted(named - set(offer.accepts))))
        return saved


def settings_path(folder: Path, invite: bytes) -> Path:
    """Named like a key, because it holds secrets and a new enrolment must erase it."""
    return folder / "keys" / f"settings-{invite[:8].hex()}.key"


def load(path: Path) -> Saved:
    try:
        return files.load(path, Saved)
    except FileNotFoundError:
        return Saved()
    except PqcityError:
        log.warning("%s is damaged. The server will send its settings again.", path)
        return Saved()


def save(path: Path, saved: Saved) -> None:
    """On a full disk they hold for this run, and the next run is sent them again."""
    try:
        if saved.version:
            files.save(path, saved)
        else:
            files.erase(path)
    except OSError as error:
        log.error("The server's settings cannot be saved: %s", error)


def _pair(text: bytes) -> set[str]:
    with suppress(PqcityError):
        settings = read_settings(text)
        return {name for name in (settings.kem, settings.signature) if name}
    return set()
