"""The keys that say how a message becomes readings."""

from typing import Literal

from pqcity_core.zones import zone_named

from .reading import SeriesSettings


class MappingRule(SeriesSettings, frozen=True, kw_only=True):
    """A path leads into a message's JSON, as `object.temperature` and `channels.0` do."""

    format: Literal["json", "senml", "influx"] = "json"
    device: str = ""  # each series is called DEVICE/FIELD
    fields: tuple[str, ...] = ()  # paths, with * for any text; all values if none is named
    time: str | None = None
    time_format: str | None = None
    zone: str | None = None
    id: str | None = None
    each: str | None = None  # the path to a list
    key: str | None = None  # in each of its items, the path to the name
    value: str | None = None
    unit: str | None = None
    decimal: Literal[".", ","] | None = None
    optional: bool = False  # a message with none of the fields is expected, and is not counted

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zone:
            zone_named(self.zone)
        if self.format != "json" and (self.each or self.key or self.value or self.time or self.id):
            raise ValueError(f"each, key, value, time and id are not for {self.format}")
        if self.unit and not (self.each or self.key):
            raise ValueError(
                'unit is a path in a list\'s items; to set one, use units = {FIELD = "°C"}'
            )
