"""Lets a command change one key of `server.toml`, and keeps the file's comments and layout."""

import tomllib
from pathlib import Path
from typing import Literal

import tomlkit
from tomlkit.items import AoT

from pqcity_core.disk.config import convert, decode, quote
from pqcity_core.errors import PqcityError

from . import ServerConfig, read, save
from .policies import POLICIES
from .selection import matches

_SELECTORS = {"node": ("match",), "series": ("node", "source", "series")}


def set_key(
    folder: Path, kind: Literal["node", "series"], selector: dict[str, str], key: str, value: object
) -> ServerConfig:
    """Sets it in the section with just this `selector`, or in a new one at the end if that would
    be overruled. None removes the key. Returns the new settings."""
    document = tomlkit.parse(decode(read(folder).data))
    sections = document.get(kind, tomlkit.aot())
    own = None
    for section in sections:
        if {name: str(section[name]) for name in _SELECTORS[kind] if name in section} == selector:
            own = section
            section.pop(key, None)
        elif key in section and _may_overrule(section, selector):
            own = None
    if value is not None and own is not None:
        own[key] = value
    elif value is not None:
        new = tomlkit.table() if isinstance(sections, AoT) else tomlkit.inline_table()
        new.update({**selector, key: value})
        if isinstance(sections, AoT) and sections and not sections.as_string().endswith("\n\n"):
            new.trivia.indent = "\n"
        sections.append(new)
        if kind not in document:
            document.add(tomlkit.nl()).add(kind, sections)
    text = tomlkit.dumps(document)
    settings = convert(tomllib.loads(text), ServerConfig)
    save(folder, text.encode())
    return settings


def set_policy(folder: Path, name: str) -> None:
    """A key that is there changes in place, and the others go at the top. Refuses a policy that
    a `[[node]]` contradicts, since those nodes would never finish the move."""
    document, missing = tomlkit.parse(decode(read(folder).data)), {}
    for key, value in POLICIES[name].items():
        if key in document:
            document[key] = value
        else:
            missing[key] = value
    text = tomlkit.dumps(missing) + "\n" * bool(missing) + tomlkit.dumps(document)
    if clash := convert(tomllib.loads(text), ServerConfig).pair_outside_allow:
        raise PqcityError(
            f"{clash}, which the policy {name} rules out. Take that out, and run this again."
        )
    save(folder, text.encode())


def with_database(toml: bytes, url: str | None) -> bytes:
    """Sound settings, with another `database`."""
    convert({"database": url}, ServerConfig)
    document = tomlkit.parse(decode(toml))
    if "database" in document:
        del document["database"]
    return ((f"database = {quote(url)}\n" if url else "") + tomlkit.dumps(document)).encode()


def _may_overrule(section: dict[str, object], selector: dict[str, str]) -> bool:
    given = {name: section.get(name, "*") for name in selector}
    return all(
        isinstance(given[name], list) or matches(str(given[name]), selector[name])
        for name in selector
    )
