"""Splits an observation's JSON into its shape and the few values that differ between readings.

A shape is the text with a control character where each value stood. The store keeps each shape
once, and its views put the text together again, as `rebuild` does here, byte for byte.
"""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from time import gmtime, strftime

import msgspec

from . import native
from .observation import interpret, too_deep
from .protocol.limits import MAX_LABEL

ID, TIME, RESULT, RESULT_TIME = "\x01", "\x02", "\x03", "\x04"
# What `shorten_time` gives: the key, 2026-01-31T12:00:00Z or 2026-01-31T12:00:00.000Z.
_AS_KEY, _UTC_SECONDS, _UTC_MILLISECONDS = "\x01", "\x02", "\x03"
_EARLIEST, _LATEST = 1e9, 4e9  # in which a time has 13 digits of milliseconds, and is exact
_MARK = re.compile("[\x01-\x04]")  # which valid JSON never holds
_STRING = r'"([^"\x01-\x04]*)"'
_TIME = re.compile(rf'"phenomenonTime"\s*:\s*{_STRING}')
_RESULT_TIME = re.compile(rf'"resultTime"\s*:\s*{_STRING}')
_RESULT = re.compile(rf'"result"\s*:\s*({_STRING}|\[[^][\x01-\x04]*]|[^,}}\s\x01-\x04]*)')
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The four facts of `interpret`, then the shape and the time, result and result time as written.
# Where the time as written is None, the shape is the whole text, and has no marks to fill in.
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
    return key, time, value, +zoneless, *split_text(text, key)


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


class _Usual(msgspec.Struct, gc=False):
    id: int | str = msgspec.field(name="@iot.id")
    time: str = msgspec.field(name="phenomenonTime")
    result: msgspec.Raw
    result_time: str | None = msgspec.field(name="resultTime", default=None)


_decode_usual = msgspec.json.Decoder(_Usual).decode


def split_usual(bodies: Sequence[bytes]) -> list[Split | None]:
    """Twice as fast as `split`, with the same facts. It gives None for all that is unusual: text
    beyond ASCII, escapes, deep nesting, a time with no zone, or a result that is no number."""
    joined, splits = b"".join(bodies), list[Split | None]()
    if not joined.isascii() or any(byte in joined for byte in b"\\\0\1\2\3\4"):
        return [None] * len(bodies)
    arrays = b"[" in joined
    for body in bodies:
        try:
            if (body.rfind(b"{") > 0 or arrays) and too_deep(body):
                raise ValueError
            usual = _decode_usual(body)
            key, written, result = str(usual.id), usual.time, str(usual.result, "ascii")
            moment, value = datetime.fromisoformat(written), float(result.strip('"'))
            # Subtracting fails for a time with no zone, and `value - value` is not 0 for infinity.
            time = (moment - _EPOCH).total_seconds()
            odd = written[4] != "-" or "/" in written or "_" in result or value - value
        except (ValueError, TypeError, msgspec.DecodeError):
            odd = True
        if odd or not 0 < len(key) <= MAX_LABEL:
            splits.append(None)
            continue
        shape = body.decode().replace(written, TIME, 1)
        if result_time := usual.result_time or "":
            shape = shape.replace(result_time, RESULT_TIME, 1)
        head, name, rest = shape.partition('"result"')
        shape = f"{head}{name}{rest.replace(result, RESULT, 1)}".replace(key, ID)
        splits.append((key, time, value, 0, shape, written, result, result_time))
    return splits


_split_usual: Callable[[Sequence[bytes]], list[Split | None]]
_split_usual = native.find("split_usual") or split_usual


def split_all(bodies: Sequence[bytes]) -> list[Split | None]:
    splits = _split_usual(bodies)
    return splits if all(splits) else [s or split(b) for s, b in zip(splits, bodies, strict=True)]
