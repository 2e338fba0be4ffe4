"""Keeps passwords out of all that is stored, sent or logged. It knows them by their names."""

import re
from collections.abc import Collection, Iterable
from typing import Any

HIDDEN = "***"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# By how a name ends. The second kind may be a measure too, as `pass` and `pw` are.
_PASSWORD = re.compile(
    r"(?:pass(?:word|wd|wort|key|phrase|code)|pwd|psk|secret|token|authorization|credentials?"
    r"|(?:api|app|apps|nwk|nwks|auth|access|secret|private|write)key)\Z"
)
_MAYBE_PASSWORD = ("pass", "pw", "auth", "key")
_NAME = re.compile(r"[\w-]++")
_QUOTED = r"""\\"(?:(?!\\").)*+(?:\\")?|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
_SECRET = rf"(?P<secret>{_QUOTED}|[\[{{].*|(?i:(?:bearer|basic|digest|token) +)?[^\s&<]+)"
_ASSIGNED = re.compile(rf"""(?:\\?["']?[ \t]*+[=:]\s*+|>|%3[Dd]){_SECRET}""", re.DOTALL)
_ARGUMENT = re.compile(rf"""(?:["'], *+| ++){_SECRET}""", re.DOTALL)
_IN_ADDRESS = re.compile(r"(?<=://)([^\s/:@]*+:)?[^\s/]+(?=@)")
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}")
_FLAT_OBJECT = re.compile(r"\{[^{}]*+\}?")
_STRING_VALUE = re.compile(r':\s*+"([^"]{1,64})"')
_NAMING_KEYS = ("n", "name", "key", "k", "id", "type", "field", "param")


def names_a_password(name: str) -> bool:
    return bool(_PASSWORD.search("".join(_WORD.findall(name[-64:])).lower()))


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Hides each of `known`, and what follows a password's name or stands in an address."""
    for secret in sorted(filter(None, known), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    text = _IN_ADDRESS.sub(rf"\1{HIDDEN}", _BEARER.sub(HIDDEN, text))
    text = _FLAT_OBJECT.sub(_hide_named_item, text)
    parts, done = [], 0
    for name in _NAME.finditer(text):
        if name.start() >= done and (value := _secret_after(name)):
            parts += [text[done : value.start("secret")], HIDDEN]
            done = value.end()
    return "".join(parts) + text[done:]


def without_secrets(value: Any, asked_for: Collection[str] = ()) -> Any:
    """A decoded message, less its passwords. A doubtful name in `asked_for` is taken for none."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list):
        return [without_secrets(one, asked_for) for one in value]
    if not isinstance(value, dict):
        return value
    if "value" in value or "v" in value:  # an item such as {"key": "level", "value": 3}
        names = (value.get(key) for key in (*_NAMING_KEYS, *asked_for))
        if any(isinstance(name, str) and names_a_password(name) for name in names):
            return {}
        asked_for = {*asked_for, "key"}
    return {
        redact(name): without_secrets(one, asked_for)
        for name, one in value.items()
        if not _is_secret(name, one, asked_for)
    }


def may_name_a_password(name: str) -> bool:
    return names_a_password(name) or _last_word(name) in _MAYBE_PASSWORD


def _is_secret(name: str, value: Any, asked_for: Collection[str]) -> bool:
    if names_a_password(name):
        return not isinstance(value, bool)
    return isinstance(value, str) and name not in asked_for and _last_word(name) in _MAYBE_PASSWORD


def _last_word(name: str) -> str:
    return "".join(_WORD.findall(name[-64:])[-1:]).lower()


def _secret_after(name: re.Match[str]) -> re.Match[str] | None:
    text, end = name.string, name.end()
    if not may_name_a_password(name[0]):
        return None
    if name[0] == "key" and not re.match(r'=|":', text[end : end + 2]):
        return None  # as in advice to set key = "quantity"
    is_option = name[0].startswith("-")
    return _ASSIGNED.match(text, end) or (_ARGUMENT.match(text, end) if is_option else None)


def _hide_named_item(item: re.Match[str]) -> str:
    named = any(map(names_a_password, _STRING_VALUE.findall(item[0])))
    return f"{{{HIDDEN}}}" if named else item[0]
