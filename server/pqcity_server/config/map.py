"""`[map]` in `server.toml`."""

import re
from pathlib import Path

from msgspec import Struct

# The origin goes into a Content-Security-Policy, so it holds nothing but a host and a port.
_TILES = re.compile(r"(https?://)(\{s\}\.)?([a-z0-9.-]+(?::[0-9]{1,5})?)/\S*", re.ASCII | re.I)
_PLACES = {"{z}", "{x}", "{y}"}
_OTHER_PLACES = {"{s}", "{r}", "{-y}"}


class MapConfig(Struct, frozen=True):
    file: str | None = None  # GeoJSON or PMTiles, from the server's folder
    tiles: str | None = None  # an address from which each visitor's browser fetches images
    attribution: str = ""

    def __post_init__(self) -> None:
        if self.file is not None and (not self.file or re.search("://|\0", self.file)):
            raise ValueError("`file` is the path of a GeoJSON or PMTiles file on this machine")
        if self.tiles is None:
            return
        places = set(re.findall(r"\{[^}]*\}", self.tiles.replace("{-y}", "{y}")))
        if not (_TILES.fullmatch(self.tiles) and places - _OTHER_PLACES == _PLACES):
            raise ValueError('`tiles` is like "https://tiles.example.org/{z}/{x}/{y}.png"')
        if not self.attribution.strip():
            raise ValueError("`tiles` needs the `attribution` that their provider asks for")

    def path(self, folder: Path) -> Path | None:
        return folder / self.file if self.file else None

    def tile_origin(self) -> str | None:
        found = _TILES.fullmatch(self.tiles or "")
        return f"{found[1]}{'*.' * bool(found[2])}{found[3]}" if found else None
