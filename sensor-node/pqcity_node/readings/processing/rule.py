"""The keys `window`, `statistics`, `counters` and `position`, and what they mean for one series."""

from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from pqcity_core.means import kind_of_mean
from pqcity_core.protocol.records import SeriesInfo

from ..durations import seconds

DAY = 86_400
Statistic = Literal["mean", "min", "max", "sum", "last", "leq", "direction"]
Method = Statistic | Literal["increase"]
Statistics = list[Statistic] | dict[str, list[Statistic]] | None  # for all fields, or by field
Counters = list[str] | dict[str, float] | None  # a table says where each starts over
Position = tuple[str, str] | None  # the fields of latitude and longitude
_USUAL: list[Statistic] = ["mean"]
_MEANS: dict[str, Statistic] = {"arithmetic": "mean", "energy": "leq", "vector": "direction"}
_KEEP_PROPERTY = ("mean", "leq", "direction")  # a limit on NO2 is not one on its peaks


class Output(NamedTuple):
    """A series that is sent in place of the raw one."""

    series: str
    name: Method  # as the user knows it
    method: Statistic  # as it is worked out

    def describe(self, raw: str, info: SeriesInfo, is_windowed: bool) -> SeriesInfo:
        statistic = "sum" if self.name == "increase" else self.name
        info = structs.replace(info, statistic=statistic if is_windowed else None)
        if self.name == "mean":
            return info
        is_other = info.property and self.name not in _KEEP_PROPERTY
        return structs.replace(
            info,
            name=f"{info.name or raw} ({self.name})",
            property=f"{info.property} {self.name}" if is_other else info.property,
            unit=info.unit or {"leq": "dB", "direction": "°"}.get(self.name),
            no_data=None,
        )


class Plan(NamedTuple):
    """For one series. With no outputs, its readings are sent as they are."""

    outputs: list[Output]
    window: float | None
    is_counter: bool = False
    wraps_at: float | None = None
    poll_seconds: float = 0


class Processing(Struct, frozen=True, omit_defaults=True):
    window: float | str | None = None
    statistics: Statistics = None
    counters: Counters = None
    position: Position = None
    poll_seconds: float = 0  # by which a reading may reach the node after its time

    def __post_init__(self) -> None:
        if self.window is not None and (not self.span or self.span < 1 or DAY % self.span):
            raise ValueError('window must be a second or more that divides a day, such as "1m"')
        if self.statistics is not None and not (self.window and self.statistics):
            raise ValueError('statistics needs a `window`, and at least one, such as ["mean"]')
        if isinstance(self.counters, dict) and not all(top > 0 for top in self.counters.values()):
            raise ValueError("give each counter the value at which it starts over, such as 65536")

    @property
    def span(self) -> float | None:
        return None if self.window is None else seconds(self.window)

    def plan(self, series: str, info: SeriesInfo) -> Plan:
        counters = (one for one in self.counters or () if matches(one, series, info))
        if counter := next(counters, None):
            wraps_at = self.counters[counter] if isinstance(self.counters, dict) else None
            increase = Output(f"{series}/increase", "increase", "sum")
            return Plan([increase], self.span, True, wraps_at, self.poll_seconds)
        by_field = self.statistics or _USUAL
        if not isinstance(by_field, dict):
            by_field = {"*": by_field}
        wanted = next((one for at, one in by_field.items() if matches(at, series, info)), _USUAL)
        mean = _MEANS[kind_of_mean(info.unit, info.property or info.name or series)]
        outputs = [
            Output(series, one, mean) if one == "mean" else Output(f"{series}/{one}", one, one)
            for one in dict.fromkeys(wanted)
        ]
        if not (self.span and outputs):
            return Plan([], None)
        return Plan(outputs, self.span, poll_seconds=self.poll_seconds)


def processing_of(
    window: float | str | None,
    statistics: Statistics,
    counters: Counters,
    position: Position,
    poll_seconds: float,
) -> Processing | None:
    """None if there is nothing to do. Raises `ValueError`."""
    if window is None and statistics is None and not counters and not position:
        return None
    return Processing(window, statistics, counters, position, poll_seconds)


def matches(field: str, series: str, info: SeriesInfo) -> bool:
    """Whether the user's word is the series' id, name or property, or the end of its path."""
    whole = filter(None, (info.property, info.name))
    return series.endswith((f"/{field}", f".{field}")) or any(
        field == one or ("*" in field and fnmatchcase(one, field)) for one in (series, *whole)
    )
