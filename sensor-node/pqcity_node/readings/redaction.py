"""Keeps passwords out of all that is stored, sent or logged. It knows them by their names."""

import re
from collections.abc import Collection, Iterable
from typing import Any

HIDDEN = "***"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# By how a name ends, but for LoRaWAN's uplink_token.
# The second kind may be a measure too, as `pass` and `pw` are.
_PASSWORD = re.compile(
    r"(?:pass(?:word|wd|wort|key|phrase|code)|pwd|psk|secret|(?<!uplink)token|authorization|credentials?"
    r"|(?:api|app|apps|nwk|nwks|auth|access|secret|private|write)key)\Z"
)
_MAYBE_PASSWORD = ("pass", "pw", "auth", "key")
_HINT = re.compile(r"(?i)pass|pw|psk|secret|token|auth|credential|key|bearer|://|\\u00")
_NAME = re.compile(r"[\w-]++")
_QUOTED = r"""\\"(?:(?!\\").)*+(?:\\")?|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
_SECRET = rf"(?P<secret>{_QUOTED}|[\[{{].*|(?i:(?:bearer|basic|digest|token) +)?[^\s&<]+)"
_ASSIGNED = re.compile(rf"""(?:\\?["']?[ \t]*+[=:]\s*+|>|%3[Dd]){_SECRET}""", re.DOTALL)
_ARGUMENT = re.compile(rf"""(?:["'], *+| ++){_SECRET}""", re.DOTALL)
_IN_ADDRESS = re.compile(r"(?<=://)([^\s/:@]*+:)?[^\s/]+(?=@)")
_CUT_ADDRESS = re.compile(r"(://[^\s/:@\[]*+:)(?![0-9]*+(?:\W|\Z))[^\s/@]++\Z")  # ends before its @
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}")
_FLAT_OBJECT = re.compile(r"\{[^{}]*+\}?")
_STRING_VALUE = re.compile(r':\s*+"([^"]{1,64})"')
_NAMING_KEYS = ("n", "name", "key", "k", "id", "type", "field", "param")


def may_hold_a_password(text: str) -> bool:
    """A quick test, which is wrong only on the safe side."""
    return bool(_HINT.search(text))


def names_a_password(name: str) -> bool:
    return bool(_PASSWORD.search("".join(_WORD.findall(name[-64:])).lower()))


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Hides each of `known`, and what follows a password's name or stands in an address."""
    for secret in sorted(filter(None, known), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    if not may_hold_a_password(text):
        return text
    text = _IN_ADDRESS.sub(rf"\1{HIDDEN}", _BEARER.sub(HIDDEN, text))
    text = _CUT_ADDRESS.sub(rf"\1{HIDDEN}", text)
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
    is_item = "value" in value or "v" in value  # such as {"key": "level", "value": 3}
    names = (value.get(key) for key in (*asked_for, *(_NAMING_KEYS if is_item else ())))
    if any(isinstance(name, str) and names_a_password(name) for name in names):
        return {}
    if "value" in value and isinstance(key := value.get("key"), str) and not _is_random(key):
        asked_for = {*asked_for, "key"}
    return {
        redact(name): without_secrets(one, asked_for)
        for name, one in value.items()
        if not _is_secret(name, one, asked_for)
    }


def may_name_a_password(name: str) -> bool:
    return names_a_password(name) or _last_word(name) in _MAYBE_PASSWORD


def _is_secret(name: str, value: Any, asked_for: Collection[str]) -> bool:
    if not may_hold_a_password(name):
        return False
    if names_a_password(name):
        return not isinstance(value, bool)
    return isinstance(value, str) and name not in asked_for and _last_word(name) in _MAYBE_PASSWORD


def _is_random(text: str) -> bool:
    return len(text) >= 16 and len(re.findall("[0-9]+", text[:200])) > 2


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
