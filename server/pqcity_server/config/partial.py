"""Reads the part of `server.toml` that a command needs, though another part has a mistake."""

import difflib
import logging
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from pqcity_core.disk.config import convert
from pqcity_core.errors import PqcityError

from . import FILE, ServerConfig
from . import load as load_whole

log = logging.getLogger(__name__)
MAX_BAD_LINES = 5
_POSTGRES_URL = re.compile(r"^[^#\n]*postgres\w*:", re.IGNORECASE | re.MULTILINE)


def load(folder: Path, *keys: str) -> ServerConfig:
    """Only `keys` are sure to be as the file means them. It raises if the mistake may be theirs."""
    try:
        return load_whole(folder)
    except PqcityError as mistake:
        if not (folder / FILE).exists():
            raise
        text = _text(folder)
        table, bad_lines = _parse(text)
        if table is None or any(_is_in_doubt(key, text, table, bad_lines) for key in keys):
            raise
        try:
            settings = convert({key: table[key] for key in keys if key in table}, ServerConfig)
        except PqcityError:
            raise mistake from None
        _warn_once(str(mistake))
        return settings


def unchecked(folder: Path) -> dict[str, Any]:
    """Whatever can be read as TOML."""
    return _parse(_text(folder))[0] or {}


def _is_in_doubt(key: str, text: str, table: dict[str, Any], bad_lines: list[str]) -> bool:
    """Whether it may be misspelt, on a line that is not TOML, or under a section by mistake."""
    if key == "database" and len(_POSTGRES_URL.findall(text)) != bool(table.get(key)):
        return True
    if bad_lines and key in ("series", "node"):  # any line may be a section's
        return True
    known = ServerConfig.__struct_fields__
    words = [word for word in table if word not in known]
    words += [line.partition("=")[0].strip(" \t\"'[]") for line in bad_lines]
    return any(difflib.get_close_matches(word.lower(), known, 1) == [key] for word in words)


def _text(folder: Path) -> str:
    return (folder / FILE).read_text(encoding="utf-8-sig", errors="replace")


def _parse(text: str) -> tuple[dict[str, Any] | None, list[str]]:
    """The table, and the lines that had to be left out of it."""
    lines, bad = text.rstrip().split("\n"), list[str]()
    while len(bad) <= MAX_BAD_LINES:
        try:
            return tomllib.loads("\n".join(lines)), bad
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            number = re.search(r"\(at line (\d+),", str(error))
            at = int(number[1]) - 1 if number else -1
            bad.append(lines[at])
            lines[at] = ""
    return None, bad


@cache
def _warn_once(mistake: str) -> None:
    log.warning("%s This command does not need that setting, and goes on.", mistake)
