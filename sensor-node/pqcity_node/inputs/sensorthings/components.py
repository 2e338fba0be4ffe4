"""A MultiDatastream's result is an array. Each of its components becomes a series of its own."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Raw, json

from pqcity_core.protocol.limits import MAX_RECORD_BYTES
from pqcity_core.protocol.records import Record

from ...readings.items import Item
from ...readings.jsontext import Malformed, Value, elements, members
from .series import MAX_COMPONENTS, MULTI, component_series


def split(items: Iterable[Item], keep_whole: bool) -> Iterator[Item]:
    """Follows or replaces each such observation with copies that hold one component each."""
    for item in items:
        parts = _components(item) if item.record.series.startswith(MULTI) else ()
        if keep_whole or not parts:
            yield item
        yield from parts


def _components(item: Item) -> list[Item]:
    record = item.record
    with suppress(Malformed):
        fields = members(Raw(record.body)) if len(record.body) <= MAX_RECORD_BYTES else {}
        results = list(islice(elements(fields.get("result", Raw(b"[]"))), MAX_COMPONENTS + 1))
        if len(results) <= MAX_COMPONENTS:
            bodies = (_encode_members(fields | {"result": result}) for result in results)
            return [
                Item(
                    Record(record.kind, component_series(record.series, n), b), item.key, item.time
                )
                for n, b in enumerate(bodies)
            ]
    return []


def _encode_members(fields: dict[str, Value]) -> bytes:
    return json.encode({name: Raw(bytes(value)) for name, value in fields.items()})
