"""A reading as a sensor or a message gives it, and the Observation that it becomes."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta, Raw, Struct, json

from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from .clock import Moment, iso
from .items import PART, Described, GivenId, Item, Stamped
from .processing.rule import Counters, Position, Processing, Statistics, processing_of


class Reading(NamedTuple):
    series: str
    result: object  # for JSON; a `Raw` keeps a number's digits
    time: str | Moment  # as its source gave it, or from the node's clock
    property: str = ""
    unit: str | None = None
    id: str = ""  # without one, the time identifies it
    quality: str = ""  # why its time is uncertain
    given_id: GivenId | None = None  # if `id` is from the device
    given_unit: str | None = None  # if a message or a table named `unit`, and may name another
    sent_as: str = ""  # as in `Entry`
    header_unit: str | None = None  # as in `Item`


NoData = float | list[float] | None


def is_no_data(result: object, no_data: NoData) -> bool:
    """Whether the result is a number, or a number in a string, that stands for no value."""
    if no_data is None or isinstance(result, bool):
        return False
    value = as_number(result)
    return value in no_data if isinstance(no_data, list) else value == no_data


def as_number(result: object) -> float | None:
    """As the server will read it."""
    try:
        return float(bytes(result).strip(b'"') if isinstance(result, Raw) else result)  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        return None


class SeriesSettings(Struct, frozen=True, kw_only=True):
    """What the user says of a source's series. The tables are keyed by series or by property."""

    usual_no_data: ClassVar[NoData] = None  # for the series that a table of `no_data` leaves out

    names: dict[str, str] = {}
    properties: dict[str, str] = {}
    units: dict[str, str] = {}
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    no_data: NoData | dict[str, NoData] = None
    expect_text: bool = False  # a source that gives no number is no trouble
    window: float | str | None = None
    statistics: Statistics = None
    counters: Counters = None
    position: Position = None

    def __post_init__(self) -> None:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("latitude and longitude go together")
        self.processing()

    def processing(self) -> Processing | None:
        return processing_of(
            self.window, self.statistics, self.counters, self.position, self.poll_seconds
        )

    @property
    def poll_seconds(self) -> float:
        """For how long a reading may exist before the source hands it over."""
        return 0

    def no_data_of(self, reading: Reading) -> NoData:
        if not isinstance(self.no_data, dict):
            return self.no_data
        given = (self.no_data[key] for key in _keys(reading) if key in self.no_data)
        return next(given, self.usual_no_data)

    def is_no_data(self, reading: Reading) -> bool:
        return is_no_data(reading.result, self.no_data_of(reading))

    def describe(self, reading: Reading) -> SeriesInfo:
        def given(table: dict[str, str]) -> str | None:
            return next(filter(None, map(table.get, _keys(reading))), None)

        return SeriesInfo(
            name=given(self.names) or reading.series,
            property=given(self.properties) or reading.property or None,
            unit=given(self.units) or reading.unit,
            latitude=self.latitude,
            longitude=self.longitude,
        )


def _keys(reading: Reading) -> tuple[str, str, str]:
    """By which a table of settings may name its series."""
    path = reading.property or "value"
    return reading.series, path, path.rpartition(".")[2]


def to_items(readings: Iterable[Reading], settings: SeriesSettings) -> list[Item]:
    """Each series' description, and then the readings, but for those that say "no data"."""
    items: list[Item] = []
    latest: dict[tuple[str, str | None], Reading] = {}
    numeric, processing = set[str](), settings.processing()
    for reading in readings:
        if settings.is_no_data(reading):
            continue
        time, unit = reading.time, reading.given_unit
        fields: dict[str, object] = {"@iot.id": reading.id} if reading.id else {}
        fields["phenomenonTime"] = time if isinstance(time, str) else iso(round(time.clock, 3))
        fields["result"] = reading.result
        if reading.quality:
            fields["resultQuality"] = reading.quality
        record = Record(Kind.READING, reading.series, json.encode(fields))
        kind = Item if isinstance(time, str) else partial(Stamped, moment=time)
        items.append(
            kind(
                record,
                given_id=reading.given_id,
                given_unit=unit,
                processing=processing,
                sent_as=reading.sent_as,
                header_unit=reading.header_unit,
            )
        )
        latest[reading.series, unit] = reading
        if not isinstance(reading.result, str) or as_number(reading.result) is not None:
            numeric.add(reading.series)
    return [
        Described(
            Record(Kind.SERIES, series, json.encode(settings.describe(reading))),
            key="series",
            given_unit=unit,
            processing=processing,
            header_unit=reading.header_unit,
            is_text=series not in numeric and not settings.expect_text,
        )
        for (series, unit), reading in latest.items()
    ] + items


def stream_items(readings: Sequence[Reading], settings: SeriesSettings) -> Iterator[Item]:
    """As `to_items`, but made only as the outbox takes them."""
    for start in range(0, len(readings), PART):
        yield from to_items(readings[start : start + PART], settings)


def number(value: Decimal) -> Raw:
    """With no exponent and no trailing zeros. `value` is finite."""
    return Raw(format(value.normalize(), "f").encode())
