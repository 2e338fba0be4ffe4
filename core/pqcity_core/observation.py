"""What an observation's JSON says about itself. Node and server must agree on its identity."""

import hashlib
import math
import re
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

from msgspec import DecodeError, Raw, Struct, field, json

from .protocol.limits import MAX_LABEL, MAX_NESTING

_NULL = Raw(b"null")
_NUMBER = re.compile(rb'"? *([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?) *"?')
_BOOLEANS = {b"true": 1.0, b"false": 0.0}
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Facts(NamedTuple):
    key: str  # the id; failing that the time as written; failing that a hash of the text
    time: float | None  # epoch seconds; an interval's start
    value: float | None
    zoneless: bool  # the time named no zone, and was read as UTC


class _Fields(Struct, gc=False):
    id: Raw = field(name="@iot.id", default=_NULL)
    time: Raw = field(name="phenomenonTime", default=_NULL)
    result: Raw = _NULL
    plain_id: Raw = field(name="id", default=_NULL)  # as data arrays name it


_decode_fields = json.Decoder(_Fields).decode
_decode_string = json.Decoder(str).decode


def interpret(text: bytes) -> Facts:
    """Never fails: what cannot be read is None."""
    try:
        fields = _Fields() if too_deep(text) else _decode_fields(text)
        written, value = _text(fields.time), _number(bytes(fields.result))
        key = _text(fields.id) or _text(fields.plain_id) or written
    except (DecodeError, UnicodeDecodeError):
        written, value, key = "", None, ""
    if not key or len(key) > MAX_LABEL or "\0" in key:
        key = hashlib.sha256(key.encode() or text).hexdigest()
    time, zoneless = parse_time(written)
    return Facts(key, time, value, zoneless)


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
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    outside_strings = b"".join(_ESCAPE.sub(b"", text).split(b'"')[::2])
    brackets = outside_strings.translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > MAX_NESTING for depth in depths)


def _text(token: Raw) -> str:
    """A string's content, or any other token as written."""
    written = bytes(token)
    if written[0] == 34:
        return _decode_string(written)
    return "" if written == b"null" else written.decode()


def _number(result: bytes) -> float | None:
    if result[0] == 34 and 92 in result:  # some servers escape "+"
        result = b'"%s"' % _decode_string(result).encode()
    if match := _NUMBER.fullmatch(result):
        value = float(match[1])
        return value if math.isfinite(value) else None
    return _BOOLEANS.get(result)
