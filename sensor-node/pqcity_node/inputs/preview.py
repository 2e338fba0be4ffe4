"""What a source or a message would yield. Nothing is kept or sent."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from threading import Event
from typing import Any

from msgspec import Raw, json

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, SeriesInfo

from ..outbox import units
from ..outbox.processing.in_memory import process_in_memory
from ..outbox.series import ONLY_TEXT
from ..outbox.sink import Earlier
from ..readings.items import Described, Item, Stamped, Withheld
from ..readings.jsontext import UNREADABLE, members, text_of
from ..readings.processing.places import place_in
from .base.source import Source
from .base.tally import CURSOR_PREFIX, Tally


class Preview:
    """A `Sink` in memory, which stops its source after `limit` readings."""

    def __init__(self, limit: int, cursors: Mapping[str, bytes] | None = None) -> None:
        self.stop, self.errors = Event(), dict[str, str]()
        self.failed = False
        self._limit, self._cursors = limit, dict(cursors or {})
        self._readings: dict[object, tuple[str, Item]] = {}
        self._series: dict[tuple[str, str], Item] = {}
        self._is_text: set[bool] = set()
        self._units = defaultdict[str, dict[str, str]](dict)  # by source and series

    def read(self, source: Source) -> None:
        try:
            source.run(self, self.stop, True)
        except PqcityError as error:
            self.errors[source.name], self.failed = str(error), True

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        described, readings = self._as_sent()
        for source, item in readings[: self._limit]:
            series, fields = item.record.series, _fields(item.record.body)
            info = described.get((source, series), SeriesInfo())
            rows.append(
                {
                    "source": source,
                    "series": series,
                    "time": fields.get("phenomenonTime"),
                    "time_from_node": isinstance(item, Stamped),
                    "result": fields.get("result"),
                    "name": info.name,
                    "property": info.property,
                    "unit": info.unit,
                    "quality": fields.get("resultQuality"),
                    "place": place_in(item.record.body),
                }
            )
        return rows

    def table(self) -> list[str]:
        """`rows` for people."""
        lines = []
        for row in self.rows():
            time = text_of(row["time"]) + " (node's clock)" * row["time_from_node"]
            value = f"{bytes(row['result'] or b'').decode()[:60]} {row['unit'] or ''}"
            name = row["name"] if row["name"] != row["series"] else ""
            place = "at {1}, {0}".format(*row["place"]) if row["place"] else ""
            lines.append([row["series"], value, time, f"{name or ''} {place}".strip()])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]

    def remarks(self) -> list[str]:
        """What a running node would report, or mark, although there are readings."""
        doubts = dict.fromkeys(text_of(row["quality"]) for row in self.rows())
        marks = [f"Marked as {doubt}." for doubt in doubts if doubt.startswith("time uncertain")]
        return marks + [ONLY_TEXT] * (self._is_text == {True})

    def tallies(self) -> list[Tally]:
        saved = (data for name, data in self._cursors.items() if name.startswith(CURSOR_PREFIX))
        return [json.decode(data, type=Tally) for data in saved]

    def capture(self, source: str, items: Iterable[Item], cursor: bytes | None = None) -> int:
        before = len(self._readings)
        items, first_units = units.split(list(items), self._units[source].get)
        self._units[source] |= first_units
        for item in items:
            if item.record.kind == Kind.SERIES:
                self._series[source, item.record.series] = item
                self._is_text.add(isinstance(item, Described) and item.is_text)
            elif not isinstance(item, Withheld):
                key = source, item.record.series, item.key or len(self._readings)
                self._readings[key] = source, item
        if cursor is not None:
            self._cursors[source] = cursor
        if len(self._readings) > self._limit:
            self.stop.set()
        return len(self._readings) - before

    def allow_series(self, source: str, most: int) -> None:
        pass

    def cursor(self, source: str) -> bytes | None:
        return self._cursors.get(source)

    def earlier(self, source: str, items: Sequence[Item]) -> list[Earlier | None]:
        items, _ = units.split(items, self._units[source].get)
        held = (self._readings.get((source, item.record.series, item.key)) for item in items)
        return [
            Earlier(one[1].record == item.record, one[1].time) if one else None
            for item, one in zip(items, held, strict=True)
        ]

    def report(self, source: str, error: str | None) -> None:
        self.errors.pop(source, None)
        if error:
            self.errors[source] = error

    def delivered(self) -> Mapping[str, float]:
        return {}

    def backlog(self) -> int:
        return 0

    def forget(self, source: str, before: float) -> None:
        pass

    def count_lost(self, readings: int, cause: str = "") -> None:
        pass

    def _as_sent(self) -> tuple[dict[tuple[str, str], SeriesInfo], list[tuple[str, Item]]]:
        """The descriptions, and the readings with their sources, after any processing."""
        sent = [(source, item) for (source, _), item in self._series.items()]
        sent += self._readings.values()
        if any(item.processing for _, item in sent):
            sent = process_in_memory(sent)
        described = {
            (source, item.record.series): json.decode(item.record.body, type=SeriesInfo)
            for source, item in sent
            if item.record.kind == Kind.SERIES
        }
        return described, [pair for pair in sent if pair[1].record.kind != Kind.SERIES]


def _fields(body: bytes) -> dict[str, Raw]:
    """A service may send what is not strictly JSON, such as NaN."""
    return {key: Raw(_strict(bytes(value))) for key, value in members(Raw(body)).items()}


def _strict(value: bytes) -> bytes:
    try:
        return json.format(value, indent=-1)
    except UNREADABLE:
        return json.encode(value.decode(errors="replace"))
