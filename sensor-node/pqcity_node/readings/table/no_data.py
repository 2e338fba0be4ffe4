"""Stops at a number such as -999, which loggers write for no value and which may also be true."""

import re

from msgspec import Raw

from ..reading import Reading
from ..unusable import Ambiguous
from .rule import USUAL_NO_DATA, TableRule

LOW = -300  # a column that has gone below this may well pass through -999
_NINES = re.compile(rb"-9{3,9}(?:\.(?:9+|0+))?")


def low_columns(rule: TableRule, readings: list[Reading], known: set[str]) -> set[str]:
    """The properties that have had a true value below `LOW`. Raises `Ambiguous`."""
    if rule.no_data != USUAL_NO_DATA:
        return known
    for one in readings:
        digits = bytes(one.result) if isinstance(one.result, Raw) else b""
        if digits[:1] != b"-" or one.property in known or rule.is_no_data(one.result):
            continue
        if _NINES.fullmatch(digits):
            raise Ambiguous(
                f"{digits.decode()} under {one.property!r} may stand for no value. Set no_data = "
                f"[{USUAL_NO_DATA}, {digits.decode()}], or [{USUAL_NO_DATA}] if it is a true one"
            )
        if float(digits) < LOW:
            known = known | {one.property}
    return known
