"""SenML in JSON, as RFC 8428 resolves it: a base field holds until a later record replaces it."""

from collections.abc import Iterator
from decimal import Decimal, DecimalException
from typing import Any

from msgspec import json

from ..entry import Entry, Value
from ..paths import is_wanted, text_of
from ..reading import number
from ..redaction import without_secrets
from ..rule import MappingRule
from ..unusable import Unusable
from .plain_json import parse

VERSIONS = (*range(11), 26)  # 10 is RFC 8428; 26 adds secondary units (RFC 9100)
MAX_RELATIVE_SECONDS = 10 * 366 * 86_400
MAX_AHEAD_SECONDS = 3600  # a measurement from later than this is timed from its device's start
BASE_FIELDS = ("bn", "bt", "bu", "bv", "bs", "bver")
UNITS = {"Cel": "°C", "%RH": "%", "%EL": "%", "Ohm": "Ω", "ug/m3": "µg/m³", "m3": "m³"}


def entries(rule: MappingRule, text: str) -> Iterator[Entry]:
    pack = parse(text)
    if not isinstance(pack, list) or not all(isinstance(record, dict) for record in pack):
        raise Unusable("it is not a SenML pack, which is an array of objects")
    base: dict[str, Any] = {}
    for record in pack:
        base |= {key: record[key] for key in BASE_FIELDS if key in record}
        if (
            any(key.endswith("_") for key in record)
            or (_sum(base.get("bver")) or 0) not in VERSIONS
        ):
            raise Unusable("it needs a later version of SenML than RFC 9100")
        name = text_of(base.get("bn")) + text_of(record.get("n"))
        unit, time = (
            text_of(record.get("u") or base.get("bu")),
            _sum(base.get("bt"), record.get("t")),
        )
        if time is None or time < -MAX_RELATIVE_SECONDS:
            raise Unusable("its bt or t is not a time")
        values = [
            Value(field, value, UNITS.get(unit, unit) or None)
            for pair in _values(name, base, record)
            for field, value in without_secrets(dict([pair]), rule.named()).items()
            if is_wanted(rule, name)
        ]
        relative = time <= MAX_AHEAD_SECONDS
        yield Entry(
            values,
            json.encode([str(time), [(one.field, one.result) for one in values]]).decode(),
            time="" if relative else str(time),
            seconds_from_now=float(time) if relative else 0,
            scopes=(record, base),
        )


def _values(name: str, base: dict[str, Any], record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    has_value = record.keys() & {"v", "vb", "vs", "vd"}
    for key, field in (("v", name), ("s", f"{name}.sum" if has_value else name)):
        if key in record and "b" + key not in base:
            yield field, record[key]
        elif key in record and (total := _sum(base["b" + key], record[key])) is not None:
            yield field, number(total)
    yield from ((name, record[key]) for key in ("vb", "vs", "vd") if key in record)


def _sum(*terms: Any) -> Decimal | None:
    """None unless each is a number or absent."""
    try:
        total = sum((Decimal(text_of(term)) for term in terms if term is not None), Decimal(0))
    except DecimalException:
        return None
    return total if total.is_finite() and abs(total.adjusted()) < 400 else None
