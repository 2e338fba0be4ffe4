"""The city's own map file. Only what has been read as a map is served, so a wrong path in
`server.toml` gives away no other file."""

import json
import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from pqcity_core.errors import PqcityError

MAX_GEOJSON_BYTES = 30_000_000
DECIMALS = 6  # of a degree, which is 11 cm
NAME_CHARACTERS = 80
_NESTING = {  # how many lists lie around a position
    "Point": 0,
    "MultiPoint": 1,
    "LineString": 1,
    "MultiLineString": 2,
    "Polygon": 2,
    "MultiPolygon": 3,
}
_CONVERT = "Convert it with `ogr2ogr -t_srs EPSG:4326 city.geojson FILE`."
_PMTILES_HEADER = struct.Struct("<7sB48xQQ25xBBB27x")
_READABLE_COMPRESSIONS = (0, 1, 2)  # unknown, none and gzip
_DRAWABLE_TILES = range(1, 6)  # MVT, PNG, JPEG, WebP and AVIF
_reading = Lock()  # so that visitors who come together wait for one reading of the file


class BadMap(PqcityError):
    """The file cannot be drawn."""


class BaseMap(NamedTuple):
    summary: str
    geojson: bytes | None  # its shapes and their names alone; None for PMTiles
    version: str  # changes with the file


class _Header(NamedTuple):
    magic: bytes
    version: int
    tiles_offset: int
    tiles_length: int
    index_compression: int
    tile_compression: int
    tile_type: int


def is_pmtiles(path: Path) -> bool:
    return path.suffix.lower() == ".pmtiles"


def load(path: Path) -> BaseMap:
    """A file is read again only once it has changed. Raises `BadMap`."""
    try:
        status = path.stat()
        with _reading:
            found = _read(path, status.st_size, f"{status.st_ctime_ns:x}-{status.st_size:x}")
    except FileNotFoundError:
        found = "It is missing. Put it there, or mend `file` under [map] in server.toml."
    except OSError as error:
        found = f"It cannot be read: {error.strerror}."
    if isinstance(found, str):
        raise BadMap(f"The base map {path}: {found}")
    return found


@lru_cache(1)
def _read(path: Path, size: int, version: str) -> BaseMap | str:
    """The map, or what is wrong with it."""
    try:
        if not path.is_file():
            raise BadMap("It is not a file.")
        if is_pmtiles(path):
            return BaseMap(_check_pmtiles(path, size), None, version)
        features = _read_geojson(path, size)
    except BadMap as error:
        return str(error)
    text = json.dumps({"type": "FeatureCollection", "features": features}, separators=(",", ":"))
    return BaseMap(f"GeoJSON; shapes: {len(features):,}", text.encode(), version)


def _check_pmtiles(path: Path, size: int) -> str:
    with path.open("rb") as file:
        start = file.read(_PMTILES_HEADER.size).ljust(_PMTILES_HEADER.size, b"\0")
    header = _Header(*_PMTILES_HEADER.unpack(start))
    if (header.magic, header.version) != (b"PMTiles", 3):
        raise BadMap("It is not PMTiles of version 3. `pmtiles convert` makes that of MBTiles.")
    if size < max(header.tiles_offset + header.tiles_length, _PMTILES_HEADER.size):
        raise BadMap("It is cut short. Copy it again.")
    if not {header.index_compression, header.tile_compression} <= {*_READABLE_COMPRESSIONS}:
        raise BadMap("It is compressed with Brotli or Zstandard. Make it again with gzip.")
    if header.tile_type not in _DRAWABLE_TILES:
        raise BadMap("Its tiles are neither MVT nor PNG, JPEG, WebP or AVIF.")
    return f"PMTiles of {'vector' if header.tile_type == 1 else 'raster'} tiles"


def _read_geojson(path: Path, size: int) -> list[dict[str, object]]:
    if size > MAX_GEOJSON_BYTES:
        raise BadMap(
            f"GeoJSON may have up to {MAX_GEOJSON_BYTES // 10**6} MB. Simplify it, or make "
            "PMTiles of it, with a name that ends in .pmtiles."
        )
    try:
        features = list(_features(json.loads(path.read_bytes()), ""))
    except UnicodeDecodeError:
        raise BadMap(
            "It is not text in UTF-8. Save it as GeoJSON in UTF-8; a PMTiles file's name ends in "
            ".pmtiles."
        ) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise BadMap(f"It is not JSON at {where}: {error.msg}. {_CONVERT}") from None
    except (RecursionError, ValueError):
        raise BadMap("It is nested too deeply, or has a number that is too long.") from None
    if not features:
        raise BadMap("It holds no shape.")
    return features


def _features(item: Any, name: str) -> Iterator[dict[str, object]]:
    """One for each geometry. Other properties than a name stay on the server, since a city's files
    may hold more than it means to show."""
    match item:
        case {"type": "FeatureCollection", "features": list(parts)}:
            for part in parts:
                yield from _features(part, "")
        case {"type": "GeometryCollection", "geometries": list(parts)}:
            for part in parts:
                yield from _features(part, name)
        case {"type": "Feature"}:
            if item.get("geometry") is not None:
                yield from _features(item["geometry"], _name(item.get("properties")))
        case {"type": str(kind), "coordinates": list(given)} if kind in _NESTING:
            if given:
                geometry = {"type": kind, "coordinates": _positions(given, _NESTING[kind], kind)}
                yield {"type": "Feature", "geometry": geometry, "properties": {"name": name}}
        case _:
            raise BadMap(f"It is JSON, but not GeoJSON. {_CONVERT}")


def _name(properties: object) -> str:
    pairs = properties.items() if isinstance(properties, dict) else ()
    names = (value for key, value in pairs if key.lower() == "name" and isinstance(value, str))
    return next(names, "").strip()[:NAME_CHARACTERS]


def _positions(given: object, nesting: int, kind: str) -> list[Any]:
    match given:
        case [_, *_] if nesting:
            return [_positions(each, nesting - 1, kind) for each in given]
        case [float() | int() as x, float() | int() as y, *_]:
            if not (abs(x) <= 360 and abs(y) <= 90):
                raise BadMap(f"{x}, {y} is not a longitude and a latitude in degrees. {_CONVERT}")
            return [round(x, DECIMALS), round(y, DECIMALS)]
    raise BadMap(f"The coordinates of a {kind} are not lists of numbers as GeoJSON nests them.")
