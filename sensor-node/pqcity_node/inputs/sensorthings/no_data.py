"""Applies the keys that all sources share to Observations, which are kept as they are written."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from threading import Event
from typing import Any, cast

from msgspec import Raw, json, structs

from pqcity_core.protocol.records import Kind, Record

from ...outbox.sink import Earlier, Sink
from ...readings.items import Item, Withheld
from ...readings.jsontext import UNREADABLE
from ...readings.processing.rule import Processing
from ...readings.reading import NoData, is_no_data
from ..base.source import CheckedSource

MAX_SERIES = 1_000_000  # a service's series are its Datastreams, of which a country has this many


class FilteredSource:
    def __init__(
        self, source: CheckedSource, no_data: NoData, processing: Processing | None
    ) -> None:
        self.name, self._source = source.name, source
        self._no_data, self._processing = no_data, processing

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        filtered = _FilteredSink(sink, self._no_data, self._processing)
        self._source.run(cast(Sink, filtered), stop, once)

    def check(self) -> str:
        return self._source.check()


class _FilteredSink:
    def __init__(self, sink: Sink, no_data: NoData, processing: Processing | None) -> None:
        self._sink, self._no_data, self._processing = sink, no_data, processing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sink, name)

    def capture(self, source: str, items: Iterable[Item], cursor: bytes | None = None) -> int:
        self._sink.allow_series(source, MAX_SERIES)
        if self._processing:
            items = [structs.replace(item, processing=self._processing) for item in items]
        if self._no_data is None:
            return self._sink.capture(source, items, cursor)
        written = list(items)
        items = list(map(self._blanked, written))
        # A row that is corrected to "no data" must replace its earlier value.
        items = [
            item if was or item is old else Withheld(item.record, item.key, item.time)
            for old, item, was in zip(
                written, items, self._sink.earlier(source, items), strict=True
            )
        ]
        return self._sink.capture(source, items, cursor)

    def earlier(self, source: str, items: Sequence[Item]) -> list[Earlier | None]:
        blanked = items if self._no_data is None else list(map(self._blanked, items))
        return self._sink.earlier(source, blanked)

    def _blanked(self, item: Item) -> Item:
        """An Observation that says "no data" gets a null result."""
        if self._no_data is not None and item.record.kind == Kind.READING:
            with suppress(*UNREADABLE):
                fields: dict[str, object] = {**json.decode(item.record.body, type=dict[str, Raw])}
                if is_no_data(fields.get("result"), self._no_data):
                    body = json.encode(fields | {"result": None})
                    record = Record(Kind.READING, item.record.series, body)
                    return structs.replace(item, record=record)
        return item
