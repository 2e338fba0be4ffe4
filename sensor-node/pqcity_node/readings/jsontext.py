"""Takes JSON of any size or depth apart, in flat memory, without rewriting a token.

msgspec splits a window of text at a time. What it cannot take (a value that is larger than the
window, nested too deeply or malformed) is delimited by counting brackets, and left in its file.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate
from typing import IO

from msgspec import DecodeError, Raw, json

WINDOW = 640_000  # holds a usual page of 1,000 observations, even an indented one
UNREADABLE = (DecodeError, RecursionError, UnicodeDecodeError)

_decode_array = json.Decoder(list[Raw]).decode
_decode_object = json.Decoder(dict[str, Raw]).decode
_decode_lines = json.Decoder(Raw).decode_lines
_LAST_COMMA = re.compile(rb".*(?:\}\s*(?=,\s*\{)|\]\s*(?=,\s*\[))", re.DOTALL)
_LAST_LINE = re.compile(rb".*\}(?=\s*\{)", re.DOTALL)
_WORD = re.compile(rb'[^\s,:\[\]{}"]*')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = [(byte in b"[{") - (byte in b"]}") for byte in range(256)]


class Malformed(Exception):
    def __init__(self, problem: str, offset: int | None = None) -> None:
        super().__init__(problem)
        self.offset = offset


@dataclass(slots=True)
class Span:
    file: IO[bytes]
    start: int
    end: int

    @classmethod
    def of(cls, text: bytes | Raw) -> "Span":
        return cls(BytesIO(text), 0, len(text))

    def __len__(self) -> int:
        return self.end - self.start

    def __bytes__(self) -> bytes:
        return self.read(self.start, len(self))

    def read(self, at: int, size: int) -> bytes:
        self.file.seek(at)
        return self.file.read(min(size, self.end - at))


Value = Raw | Span


def opener(value: Value) -> bytes:
    return value.read(value.start, 1) if isinstance(value, Span) else bytes(memoryview(value)[:1])


def documents(text: Span) -> Iterator[Value]:
    """The one value of a JSON text, or the many of JSON Lines."""
    return _sequence(text, commas=False)


def elements(array: Value) -> Iterable[Value]:
    if isinstance(array, Raw):
        try:
            return _decode_array(array)
        except UNREADABLE:
            pass
    return _sequence(_inside(array, b"[]"), commas=True)


def members(entity: Value) -> dict[str, Value]:
    if len(entity) <= WINDOW:
        try:
            return dict(_decode_object(bytes(entity)))
        except UNREADABLE:
            pass
    text = _inside(entity, b"{}")
    found: dict[str, Value] = {}
    at = _skip_space(text, text.start)
    while at < text.end:
        key = Span(text.file, at, _end_of(text, at))
        if opener(key) != b'"' or len(found) > 10_000:
            raise Malformed("a key in double quotes is missing, or there are over 10,000", at)
        at = _past(text, key.end, b":")
        value = found[text_of(key)] = Span(text.file, at, _end_of(text, at))
        at = _past(text, value.end, b",")
    return found


def text_of(value: Value | None) -> str:
    """A string's content or a number as written; empty for anything else."""
    if not value or len(value) > WINDOW or opener(value) in b"[{n":
        return ""
    try:
        written = bytes(value)
        return json.decode(written, type=str) if written[0] == 34 else written.decode()
    except UNREADABLE:
        return ""


def _inside(value: Value, brackets: bytes) -> Span:
    span = value if isinstance(value, Span) else Span.of(value)
    if opener(span) + span.read(span.end - 1, 1) != brackets:
        raise Malformed(f"expected {brackets.decode()}", span.start if span is value else None)
    return Span(span.file, span.start + 1, span.end - 1)


def _sequence(text: Span, commas: bool) -> Iterator[Value]:
    separator = b"," if commas else b""
    at = _skip_space(text, text.start)
    while at < text.end:
        window = text.read(at, WINDOW)
        stop = at + max(len(window), 1)
        if stop < text.end:  # a guess at the last whole value, which decoding proves or refutes
            whole = (_LAST_COMMA if commas else _LAST_LINE).match(window)
            window = whole[0] if whole else b"?"
        try:
            values = _decode_array(b"[%b]" % window) if commas else _decode_lines(window)
        except UNREADABLE:
            values = []
        if values:
            yield from values
            at = _past(text, at + len(window), separator)
            continue
        while at < stop:
            value = Span(text.file, at, _end_of(text, at))
            yield value
            at = _past(text, value.end, separator)


def _skip_space(text: Span, at: int) -> int:
    while window := text.read(at, 256):
        if rest := window.lstrip():
            return at + len(window) - len(rest)
        at += len(window)
    if at < text.end:
        raise Malformed("it changed while it was being read")
    return at


def _past(text: Span, at: int, separator: bytes) -> int:
    at = _skip_space(text, at)
    if at == text.end or not separator:
        return at
    if text.read(at, 1) != separator:
        raise Malformed(f"{separator.decode()!r} is missing", at)
    return _skip_space(text, at + 1)


def _end_of(text: Span, start: int) -> int:
    if text.read(start, 1) not in (b'"', b"[", b"{"):
        word = _WORD.match(text.read(start, 4096))
        if not word or not word[0]:
            raise Malformed("a value is missing", start)
        return start + word.end()
    at, size, depth, in_string = start, 1024, 0, 0
    while window := text.read(at, size):
        if b"\\" in window:  # blanked, and never split between two windows
            window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            window = window.removesuffix(b"\\") or b"_"
        parts = window.split(b'"')
        brackets = b"".join(parts[in_string::2]).translate(None, _NOT_BRACKETS)
        depths = list(accumulate(map(_STEPS.__getitem__, brackets), initial=depth))
        if min(depths) > 0:
            depth, in_string = depths[-1], (in_string + len(parts) - 1) % 2
            at += len(window)
        else:
            for index, part in enumerate(parts):
                if index:
                    at, in_string = at + 1, 1 - in_string
                    if not in_string and not depth:
                        return at
                if not in_string:
                    for offset, byte in enumerate(part, 1):
                        depth += _STEPS[byte]
                        if not depth:
                            return at + offset
                at += len(part)
        size = min(size * 2, WINDOW // 8)
    raise Malformed("a bracket or quote is never closed, so it may be cut short", start)
