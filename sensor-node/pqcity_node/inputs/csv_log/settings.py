"""The keys of a source of type "csv"."""

import codecs
from typing import Literal

from pqcity_core.zones import zone_named

from ...readings.reading import SeriesSettings
from ..base.keys import Name, Text, check_interval


class CsvSettings(SeriesSettings, kw_only=True, frozen=True):
    path: Text
    name: Name | None = None
    time: str | list[str] | None = None  # the column, or a date's and a time's
    time_format: str | None = None
    zone: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    no_data: float | list[float] = -9999
    interval: float | str = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_interval(self.interval)
        if self.zone:
            zone_named(self.zone)
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError('encoding must be a name such as "cp1252" or "utf-16"') from None
