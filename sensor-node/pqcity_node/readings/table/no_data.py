"""Stops at a number such as -99, -9900 or 999.9, which may stand for no value and may be true.

It is believed in a column whose true values have come near it.
"""

import json
import re

from msgspec import Raw

from ..reading import Reading, as_number
from ..unusable import Ambiguous
from .rule import USUAL_NO_DATA, TableRule

LOW = -60  # a column that has gone below this, as a signal's strength, may well pass through -99
VERY_LOW = -300  # and one below this through -999
NEAR = 0.8  # and one that has reached this share of 999 may well pass through that
HIGH = NEAR * 99  # values between `LOW` and this are near no mark
SHORT_NINES = 100  # 99 and 99.9 are suspect only in a table that has other marks
_NINES = re.compile(rb"(?:-9{2,9}0{0,4}|9{2,9})(?:\.(?:9+|0+))?")
_PADDED = re.compile(rb"99\.0+")  # as NOAA's buoys write it; suspect alone, unless a percentage

Extremes = dict[str, tuple[float, float]]  # by property, of the values beyond `LOW` and `HIGH`


def check_marks(rule: TableRule, readings: list[Reading], known: Extremes) -> Extremes:
    """The extremes with this row. Raises `Ambiguous`, and leaves `known` as it is."""
    if rule.no_data != USUAL_NO_DATA and not isinstance(rule.no_data, dict):
        return known
    suspects: dict[str, str] = {}
    wider: Extremes = {}
    stops = False
    for one in readings:
        value = as_number(one.result)
        if value is None or LOW <= value < HIGH or not isinstance(one.result, Raw):
            continue
        if rule.is_no_data(one):
            continue
        digits, (lowest, highest) = bytes(one.result), known.get(one.property, (0, 0))
        low = LOW if value > -SHORT_NINES else VERY_LOW
        is_near = lowest < low if value < 0 else highest >= NEAR * value
        if not is_near and _NINES.fullmatch(digits) and rule.no_data_of(one) == USUAL_NO_DATA:
            suspects[one.property] = digits.decode()
            is_padded = bool(_PADDED.fullmatch(digits)) and "%" not in (one.unit or "")
            stops |= is_padded or isinstance(rule.no_data, dict) or not 0 < value < SHORT_NINES
        if not lowest <= value <= highest:
            wider[one.property] = min(lowest, value), max(highest, value)
    if stops:
        raise _which_are_marks(rule, suspects)
    return known | wider if wider else known


def _which_are_marks(rule: TableRule, suspects: dict[str, str]) -> Ambiguous:
    """A mark above zero is set for its column alone, since another's true values may reach it."""
    (name, digits), *others = suspects.items()
    doubt = f"{digits} under {name!r} may stand for no value."
    if digits.startswith("-") and not others and not isinstance(rule.no_data, dict):
        return Ambiguous(
            f"{doubt} Set no_data = [{USUAL_NO_DATA}, {digits}], or [{USUAL_NO_DATA}] if it is a "
            "true one"
        )
    pairs = ", ".join(f"{json.dumps(k, ensure_ascii=False)} = {v}" for k, v in suspects.items())
    is_table = isinstance(rule.no_data, dict)
    advice = f"Add {pairs} to no_data" if is_table else f"Set no_data = {{ {pairs} }}"
    return Ambiguous(f"{doubt} {advice}, with [] where it is a true one")
