"""The settings that server.toml gives each node, and their version. No row has a say in them."""

import hmac
from typing import NamedTuple

from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.message import Keys
from pqcity_core.protocol.settings import MAX_SETTINGS_BYTES, seal_settings, write_settings
from pqcity_core.protocol.sync import Terms

from ..config import ServerConfig
from ..config.nodes import NodeSection
from .roots import Roots

_KEY_NAME = "versions of settings"  # no broker account can have this name


class Wanted(NamedTuple):
    version: bytes  # keyed, so that it cannot be used to guess a password; empty for no settings
    too_large: bool
    sets_anything: bool  # if only a key that stays on the server
    release: str | None  # the version of pqcity that the node should run
    ruled_out: list[str]  # those of its pair that the server's own `allow` lacks


class FleetSettings:
    """As server.toml stood when this was made."""

    def __init__(self, config: ServerConfig, roots: Roots) -> None:
        self._sections, self._key = config.node_sections, roots.password(_KEY_NAME).encode()
        self._outside_allow = config.outside_allow
        self._wanted: dict[str, Wanted] = {}

    def wanted(self, node: str) -> Wanted:
        if node not in self._wanted:
            section = self._sections.of(node)
            text = write_settings(section)
            version = self.version_of(node, text)
            sets_anything = section != NodeSection(node, version=section.version)
            too_large, release = len(text) > MAX_SETTINGS_BYTES, section.version or None
            ruled_out = self._outside_allow(section)
            self._wanted[node] = Wanted(version, too_large, sets_anything, release, ruled_out)
        return self._wanted[node]

    def version_of(self, node: str, text: bytes) -> bytes:
        return hmac.digest(self._key, encode((node, text)), "sha256")[:16] if text else b""

    def add_to(self, terms: Terms, held: bytes, channel: Keys | None) -> None:
        """`held` is the node's version, which it keeps if the wanted one is too large to send."""
        wanted = self.wanted(terms.node)
        terms.settings = held if wanted.too_large else wanted.version
        if channel and terms.settings not in (held, b""):
            text = write_settings(self._sections.of(terms.node))
            terms.sealed_settings = seal_settings(text, terms, channel)
