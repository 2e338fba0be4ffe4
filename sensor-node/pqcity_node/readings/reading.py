"""A reading as a sensor or a message gives it, and the Observation that it becomes."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, NamedTuple

from msgspec import Meta, Raw, Struct, json

from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from .clock import Moment, iso
from .items import Item, Stamped, series_items

NOT_A_NUMBER = r"[-+]?(?i:nan(?:\(\w*\))?|inf(?:inity)?|ovf)"  # as C and Arduino print it
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 1,234 or 1.234


class Reading(NamedTuple):
    series: str
    result: object  # for JSON; a `Raw` keeps a number's digits
    time: str | Moment  # as its source gave it, or from the node's clock
    property: str = ""
    unit: str | None = None
    id: str = ""  # without one, the time identifies it


class SeriesSettings(Struct, frozen=True, kw_only=True):
    """What the user says of a source's series. The tables are keyed by series or by property."""

    names: dict[str, str] = {}
    properties: dict[str, str] = {}
    units: dict[str, str] = {}
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None

    def __post_init__(self) -> None:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("latitude and longitude go together")

    def describe(self, reading: Reading) -> SeriesInfo:
        path = reading.property or "value"
        keys = reading.series, path, path.rpartition(".")[2]

        def given(table: dict[str, str]) -> str | None:
            return next(filter(None, map(table.get, keys)), None)

        return SeriesInfo(
            name=given(self.names) or reading.series,
            property=given(self.properties) or reading.property or None,
            unit=given(self.units) or reading.unit,
            latitude=self.latitude,
            longitude=self.longitude,
        )


def to_items(readings: Iterable[Reading], settings: SeriesSettings) -> list[Item]:
    """Each series' description, and then the readings."""
    items: list[Item] = []
    latest: dict[str, Reading] = {}
    for reading in readings:
        time = reading.time
        fields: dict[str, object] = {"@iot.id": reading.id} if reading.id else {}
        fields["phenomenonTime"] = time if isinstance(time, str) else iso(round(time.clock, 3))
        fields["result"] = reading.result
        record = Record(Kind.READING, reading.series, json.encode(fields))
        items.append(Item(record) if isinstance(time, str) else Stamped(record, moment=time))
        latest[reading.series] = reading
    return series_items({name: settings.describe(one) for name, one in latest.items()}) + items


def number(value: Decimal) -> Raw:
    """With no exponent and no trailing zeros. `value` is finite."""
    return Raw(format(value.normalize(), "f").encode())
