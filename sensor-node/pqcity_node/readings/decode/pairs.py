"""Names with values: a form, as `a=1&b=2`, or a line, as `a=1, b=2`."""

import re
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl

_NAME = r"[^\W\d][\w.:/%\[\]-]{0,200}+"
_START = re.compile(rf"[?&]?{_NAME} *+=")
_FORM = re.compile(rf".&{_NAME}=")
_NEXT_NAME = re.compile(rf'"[^"]*+"|(?:\A|(?<=[\s,;|]))(?P<name>{_NAME}) *+=')
_BASE64 = re.compile(r"[\w/+-]++={1,2}")


def parse(text: str) -> dict[str, Any]:
    """Empty if the text is neither. A name that repeats gives a list."""
    if not _START.match(text) or _BASE64.fullmatch(text):
        return {}
    is_form = _FORM.search(text) or _is_one_encoded_pair(text)
    values: dict[str, list[str]] = {}
    for name, value in parse_qsl(text.removeprefix("?")) if is_form else _split_line(text):
        values.setdefault(name.strip(), []).append(value.strip())
    return {name: found[0] if len(found) == 1 else found for name, found in values.items()}


def _is_one_encoded_pair(text: str) -> bool:
    return text.count("=") == 1 and " " not in text and bool(re.search("%[0-9A-F]{2}", text))


def _split_line(text: str) -> list[tuple[str, str]]:
    """A value runs to the next name, so it may hold a space or a decimal comma."""
    text = text.lstrip("?&").rstrip("&")
    names = [match for match in _NEXT_NAME.finditer(text) if match["name"]]
    pairs = []
    for this, following in pairwise([*names, None]):
        assert this
        value = text[this.end() : following.start() if following else None]
        value = value.strip().partition("\n")[0].rstrip(",;| \t\r")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        pairs.append((this["name"], value[1:-1] if quoted else value))
    return pairs
