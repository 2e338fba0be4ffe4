"""Splits an observation's JSON into its shape and the few values that differ between readings.

A shape is the text with a control character where each value stood. The store keeps each shape
once, and its views put the text together again, as `rebuild` does here, byte for byte.
"""

import re
from collections.abc import Callable, Sequence

from . import native
from .observation import interpret

ID, TIME, RESULT, RESULT_TIME = "\x01", "\x02", "\x03", "\x04"
_MARK = re.compile("[\x01-\x04]")  # which valid JSON never holds

# The four facts of `interpret`, then the shape and the time, result and result time as written.
# Where the time as written is None, the shape is the whole text, and has no marks to fill in.
Split = tuple[str, float | None, float | None, int, str, str | None, str, str]

_split_usual: Callable[[Sequence[bytes]], list[Split | None]] | None = native.find("split_usual")


def split(body: bytes) -> Split | None:
    """None for what a database cannot hold as text."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    key, time, value, zoneless = interpret(body)
    return key, time, value, +zoneless, *split_text(text, key)


def split_text(text: str, key: str) -> tuple[str, str | None, str, str]:
    if not text.isprintable() and _MARK.search(text):
        return text, None, "", ""
    text, written = _take(text, '"phenomenonTime":"', TIME)
    text, result_time = _take(text, '"resultTime":"', RESULT_TIME)
    head, found, rest = text.partition('"result":')
    result, comma, tail = rest.partition(",")
    if found and result.isprintable():
        text = f"{head}{RESULT}{comma}{tail}"
    else:
        result = ""
    return text.replace(key, ID) if key.isprintable() else text, written, result, result_time


def _take(text: str, start: str, mark: str) -> tuple[str, str]:
    head, _, rest = text.partition(start)
    value, found, tail = rest.partition('"')
    return (f"{head}{mark}{tail}", value) if found and value.isprintable() else (text, "")


def rebuild(shape: str, key: str, written: str | None, result: str, result_time: str) -> str:
    if written is None:
        return shape
    return (
        shape.replace(TIME, f'"phenomenonTime":"{written}"')
        .replace(RESULT_TIME, f'"resultTime":"{result_time}"')
        .replace(RESULT, f'"result":{result}')
        .replace(ID, key)
    )


def split_all(bodies: Sequence[bytes]) -> list[Split | None]:
    if _split_usual is None:
        return list(map(split, bodies))
    splits = _split_usual(bodies)
    return splits if all(splits) else [s or split(b) for s, b in zip(splits, bodies, strict=True)]
