"""JSON as firmware prints it, and bare values such as 21.5 or ON."""

import re
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Raw, json

from pqcity_core.observation import too_deep
from pqcity_core.protocol.limits import MAX_NESTING

from ..numbers import NOT_A_NUMBER
from ..rule import MappingRule
from ..unusable import Unusable

_decode = json.Decoder(float_hook=lambda digits: Raw(digits.encode())).decode
_SLIP = re.compile(
    rf'"(?:[^"\\]|\\.)*+"?|(?P<nan>{NOT_A_NUMBER})|(?P<whole>:\s*+-?\d++),(?=\d++\s*+[,}}])'
)


def parse(text: str) -> Any:
    """Numbers with a fraction come as `Raw`, to keep their digits. `nan` comes as text."""
    if too_deep(text.encode()):
        raise Unusable(f"it is nested over {MAX_NESTING} deep")
    with suppress(DecodeError):
        return _decode(text)
    try:
        return _decode(_SLIP.sub(_mend, text))
    except DecodeError as error:
        raise Unusable(f"it is not JSON: {error}") from None


def parse_or_bare(rule: MappingRule, text: str) -> Any:
    """Text that is not JSON is one value, unless it begins as JSON or the rule expects fields."""
    try:
        return parse(text)
    except Unusable:
        if rule.fields or rule.each or rule.key or text.startswith(("{", "[")):
            raise
    if "\ufffd" in text or not "".join(text.split()).isprintable():
        raise Unusable("it is neither JSON nor UTF-8 text")
    return text


def _mend(slip: re.Match[str]) -> str:
    if slip["nan"]:
        return '"nan"'
    return slip["whole"] + "." if slip["whole"] else slip[0]
