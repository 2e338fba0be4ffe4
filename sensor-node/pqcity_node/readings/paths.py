"""Paths into a message, such as `object.level` and `channels.0`."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from msgspec import Raw, json

from pqcity_core.protocol.limits import MAX_LABEL

from .rule import FieldRule


def find(value: Any, path: str | None) -> Any:
    """None if there is nothing. A key may itself hold dots, as `pm2.5` does."""
    if not path or not isinstance(value, dict | list):
        return None
    steps = dotted(path).split(".")
    if isinstance(value, dict) and path in value:
        return value[path]
    for count in range(len(steps), 0, -1):
        key, rest = ".".join(steps[:count]), ".".join(steps[count:])
        if isinstance(value, dict):
            inner = value.get(key)
        else:
            inner = value[int(key)] if key.isdecimal() and int(key) < len(value) else None
        if (found := find(inner, rest) if rest else inner) is not None:
            return found
    return None


def look_up(scopes: tuple[Any, ...], path: str | None) -> str:
    """A string's content or a number as written, from the first scope that has one."""
    return next(filter(None, (text_of(find(scope, path)) for scope in scopes)), "")


def text_of(value: Any) -> str:
    """Empty unless it is text or a number. Text is cut just past the longest name."""
    if isinstance(value, Raw):
        return bytes(value).decode() if len(value) <= MAX_LABEL else ""
    if isinstance(value, int):
        return json.encode(value).decode()[: MAX_LABEL + 1]
    return value[: MAX_LABEL + 1] if isinstance(value, str) else ""


@lru_cache(maxsize=256)
def dotted(path: str) -> str:
    return re.sub(r"\[(\d+)\]", r".\1", path).removeprefix(".")


def is_wanted(rule: FieldRule, field: str) -> bool:
    return not rule.fields or any(
        field in (path, dotted(path)) or ("*" in path and fnmatchcase(field, dotted(path)))
        for path in (*rule.fields, *(rule.position or ()))
    )
