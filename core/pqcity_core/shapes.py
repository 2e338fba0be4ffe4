"""Splits an observation's JSON into its shape and the few values that differ between readings.

A shape is the text with a control character where each value stood. The store keeps each shape
once, and its views put the text together again, as `rebuild` does here, byte for byte.
"""

import re
from collections.abc import Sequence
from time import gmtime, strftime

from . import native
from .observation import interpret

ID, TIME, RESULT, RESULT_TIME = "\x01", "\x02", "\x03", "\x04"
# What `shorten_time` gives: the key, 2026-01-31T12:00:00Z or 2026-01-31T12:00:00.000Z.
_AS_KEY, _UTC_SECONDS, _UTC_MILLISECONDS = "\x01", "\x02", "\x03"
_EARLIEST, _LATEST = 1e9, 4e9  # in which a time has 13 digits of milliseconds, and is exact
_MARK = re.compile("[\x01-\x04]")  # which valid JSON never holds
_STRING = r'"([^"\x01-\x04]*)"'
_TIME = re.compile(rf'"phenomenonTime"\s*:\s*{_STRING}')
_RESULT_TIME = re.compile(rf'"resultTime"\s*:\s*{_STRING}')
_RESULT = re.compile(rf'"result"\s*:\s*({_STRING}|\[[^][\x01-\x04]*]|[^,}}\s\x01-\x04]*)')

# The four facts of `interpret`, then the shape and the time, result and result time as written.
# The time may be shortened. Where it is None, the shape is the whole text, with no marks.
Split = tuple[str, float | None, float | None, int, str, str | None, str, str]


def split(body: bytes) -> Split | None:
    """None for what a database cannot hold as text."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    key, time, value, zoneless = interpret(body)
    shape, written, result, result_time = split_text(text, key)
    short_time = shorten_time(written, key, time)
    return key, time, value, int(zoneless), shape, short_time, result, result_time


def split_text(text: str, key: str) -> tuple[str, str | None, str, str]:
    if not text.isprintable() and _MARK.search(text):
        return text, None, "", ""
    text, written = _take(text, _TIME, TIME)
    text, result_time = _take(text, _RESULT_TIME, RESULT_TIME)
    text, result = _take(text, _RESULT, RESULT)
    return text.replace(key, ID) if key.isprintable() else text, written, result, result_time


def _take(text: str, member: re.Pattern[str], mark: str) -> tuple[str, str]:
    if not (found := member.search(text)):
        return text, ""
    return text[: found.start(1)] + mark + text[found.end(1) :], found[1]


def shorten_time(written: str | None, key: str, time: float | None) -> str | None:
    """A code in place of a time as written, where the reading's key or time gives that back."""
    if written == key:
        return _AS_KEY
    if written and time is not None and _EARLIEST <= time < _LATEST:
        code = _UTC_MILLISECONDS if "." in written else _UTC_SECONDS
        return code if written == _utc_text(time, code) else written
    return written


def _utc_text(time: float, code: str) -> str:
    fraction = f".{round(time * 1000) % 1000:03}" if code == _UTC_MILLISECONDS else ""
    exact = abs(time * 1000 - round(time * 1000)) < 0.0005  # else the databases might round apart
    return f"{strftime('%Y-%m-%dT%H:%M:%S', gmtime(time))}{fraction}Z" if exact else ""


def rebuild(
    shape: str, key: str, time: float | None, written: str | None, result: str, result_time: str
) -> str:
    if written is None:
        return shape
    if written == _AS_KEY:
        written = key
    elif written in (_UTC_SECONDS, _UTC_MILLISECONDS) and time is not None:
        written = _utc_text(time, written)
    with_times = shape.replace(TIME, written).replace(RESULT_TIME, result_time)
    return with_times.replace(RESULT, result).replace(ID, key)


_split_usual = native.find("split_usual")


def split_all(bodies: Sequence[bytes]) -> list[Split | None]:
    """The same as `split`. The compiled core takes those that are usual."""
    usual = _split_usual(bodies) if _split_usual else [None] * len(bodies)
    return [found or split(body) for found, body in zip(usual, bodies, strict=True)]
