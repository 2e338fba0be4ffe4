"""Each device's key. `gateway.toml` holds only its hash, and an edit counts from the next POST."""

import hashlib
import hmac
import logging
import re
import secrets
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import NODE_NAME

from . import config

log = logging.getLogger(__name__)


def add(folder: Path, name: str) -> str:
    """Returns the new key."""
    path = folder / config.FILE
    if not re.match(NODE_NAME, name):
        raise PqcityError(
            "A device's name is 1 to 63 letters, digits, dots, dashes or underscores."
        )
    if not path.exists():
        raise PqcityError(f"There is no {path}. Run `pqcity gateway enroll` first.")
    if any(device.name == name for device in config.load(folder).device):
        raise PqcityError(f"{name} has a key. To replace it, delete its [[device]] from {path}.")
    key = secrets.token_hex(16)
    with path.open("a", encoding="utf-8") as file:
        file.write(f'\n[[device]]\nname = "{name}"\nkey_sha256 = "{_digest(key)}"\n')
    return key


class Devices:
    def __init__(self, folder: Path, loopback: bool) -> None:
        self._folder = folder
        self._version = self._stat()
        self.config = config.load(folder)  # as of the latest `identify`
        self._keyless = loopback and not self.config.device

    def identify(self, *keys: str) -> str | None:
        """The name of the device that has one of `keys`; empty if none is needed; None to refuse.

        Once a key has been needed, it is until a restart, whatever happens to the file.
        """
        if (version := self._stat()) != self._version:
            try:
                self.config = config.load(self._folder)
            except (PqcityError, OSError) as error:
                log.error("%s The devices' keys stay as they were.", error)
            self._version, self._keyless = version, self._keyless and not self.config.device
        if self._keyless:
            return ""
        names = [
            device.name
            for digest in map(_digest, filter(None, keys))
            for device in self.config.device
            if hmac.compare_digest(device.key_sha256.lower(), digest)
        ]
        return names[0] if names else None

    def _stat(self) -> tuple[int, int] | None:
        try:
            status = (self._folder / config.FILE).stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
