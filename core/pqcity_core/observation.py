"""What an observation's JSON says about itself. Node and server must agree on its identity."""

import hashlib
import json
import re
from datetime import UTC, datetime
from itertools import accumulate
from math import isfinite
from typing import Any, NamedTuple

import msgspec

from .protocol.limits import MAX_LABEL, MAX_NESTING

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # which a database cannot hold


class Facts(NamedTuple):
    key: str  # the id; failing that the time as written; failing that a hash
    time: float | None  # epoch seconds; an interval's start
    value: float | None
    zoneless: bool  # the time named no zone, and was read as UTC


class _Usual(msgspec.Struct, gc=False):
    """Nearly every observation has this shape, which is read several times faster."""

    id: int | str = msgspec.field(name="@iot.id")
    time: str = msgspec.field(name="phenomenonTime")
    result: float | str | bool | None


_decode_usual = msgspec.json.Decoder(_Usual).decode


def interpret(text: bytes) -> Facts:
    """Never fails: what cannot be read is None."""
    result: Any
    if too_deep(text):
        key, written, result = "", "", None
    else:
        try:
            usual = _decode_usual(text)
            key, written, result = str(usual.id), usual.time, usual.result
        except (msgspec.DecodeError, UnicodeDecodeError):
            key, written, result = _read_any(text)
    key = key or written
    if not key or len(key) > MAX_LABEL or (not key.isprintable() and _NOT_TEXT.search(key)):
        key = hashlib.sha256(key.encode(errors="surrogatepass") or text).hexdigest()
    time, zoneless = parse_time(written)
    return Facts(key, time, _number(result), zoneless)


def parse_time(written: str) -> tuple[float | None, bool]:
    """An instant or an interval's start, and whether it lacked a zone."""
    if written[4:5] != "-":  # a bare number would pass for a date in ISO 8601's basic form
        return None, False
    try:
        moment = datetime.fromisoformat(written.partition("/")[0].upper())
    except ValueError:
        return None, False
    if moment.tzinfo is None:
        return moment.replace(tzinfo=UTC).timestamp(), True
    return moment.timestamp(), False


def too_deep(text: bytes) -> bool:
    flat = text.rfind(b"{") <= 0 and text.rfind(b"[") < 0
    if flat or len(text) - len(text.translate(None, b"[{")) <= MAX_NESTING:
        return False
    outside_strings = b"".join(_ESCAPE.sub(b"", text).split(b'"')[::2])
    brackets = outside_strings.translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > MAX_NESTING for depth in depths)


def _read_any(text: bytes) -> tuple[str, str, Any]:
    """The id, time and result, with numbers as written. It takes the NaN that some servers send."""
    try:
        fields = json.loads(text.decode(), parse_int=str, parse_float=str, parse_constant=str)
        names = ("@iot.id", "id", "phenomenonTime")  # data arrays say "id"
        id, plain_id, written = (v if isinstance(v := fields.get(n), str) else "" for n in names)
    except (ValueError, AttributeError):
        return "", "", None
    return id or plain_id, written, fields.get("result")


def _number(result: Any) -> float | None:
    try:
        value = float(result)
    except (ValueError, TypeError):
        return None
    spelled_oddly = type(result) is str and ("_" in result or not result.isascii())
    return value if isfinite(value) and not spelled_oddly else None
