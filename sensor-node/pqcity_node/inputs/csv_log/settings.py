"""The keys of a source of type "csv"."""

from ...readings.durations import seconds
from ...readings.table.rule import TableRule
from ..base.keys import Name, Text, check_interval


class CsvSettings(TableRule, kw_only=True, frozen=True):
    path: Text  # a file, or a pattern
    name: Name | None = None
    interval: float | str = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_interval(self.interval)

    @property
    def poll_seconds(self) -> float:
        return seconds(self.interval)
