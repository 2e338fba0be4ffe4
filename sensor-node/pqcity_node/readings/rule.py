"""The keys that say how a row or a message becomes readings."""

import re
from functools import lru_cache
from math import prod
from typing import Any, Literal

from pqcity_core.zones import zone_named

from .reading import SeriesSettings
from .redaction import may_name_a_password, names_a_password

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
MAX_COPIES = 10_000


class FieldRule(SeriesSettings, frozen=True, kw_only=True):
    """For rows and messages alike. A path is a column's title, or leads into a message."""

    device: str = ""  # each series is called DEVICE/FIELD
    fields: tuple[str, ...] = ()  # paths, with * for any text; all values if none is named
    key: str | None = None  # the path to a value's name
    value: str | None = None
    unit: str | None = None
    time: str | list[str] | None = None
    time_format: str | None = None
    zone: str | None = None
    decimal: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zone:
            zone_named(self.zone)

    @property
    def time_paths(self) -> list[str]:
        return list(filter(None, [self.time] if isinstance(self.time, str) else self.time or []))

    @property
    def device_paths(self) -> list[str]:
        return PLACEHOLDER.findall(self.device)


class MappingRule(FieldRule, frozen=True, kw_only=True):
    """For messages."""

    format: Literal["json", "senml", "influx"] = "json"  # which takes forms and bare values too
    pattern: str | None = None  # a regular expression; each match is an item of named groups
    id: str | None = None
    each: str | None = None  # the path to a list of items
    optional: bool = False  # a message with none of the fields is expected, and is not counted

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = (self.each, self.key, self.value, self.time, self.id, self.pattern)
        if self.format != "json" and any(paths):
            raise ValueError(f"each, key, value, time, id and pattern are not for {self.format}")
        if self.unit and not (self.each or self.key or self.pattern):
            raise ValueError(
                'unit is a path in a list\'s items; to set one, use units = {FIELD = "°C"}'
            )
        for path in filter(names_a_password, [*self.device_paths, self.id or ""]):
            raise ValueError(f"{path} is a password, so it cannot name a device or a reading")
        if self.pattern:
            self._check_groups(compiled(self.pattern).groupindex)

    @property
    def pattern_has_password(self) -> bool:
        return bool(self.pattern) and any(
            map(may_name_a_password, compiled(self.pattern).groupindex)
        )

    def named(self) -> set[str]:
        """The names that the user has asked for, and so takes for no password."""
        paths = (*self.fields, *self.device_paths, self.key, self.value, self.id, self.each)
        return {name for path in paths if path for name in (path, *path.split("."))}

    def _check_groups(self, groups: dict[str, int]) -> None:
        if not groups:
            raise ValueError("pattern needs a named group, such as (?P<level>[0-9.]+)")
        if self.each:
            raise ValueError("each is not for pattern, whose every match is an item")
        value = self.value or (self.key and "value")
        for path in (self.key, value, self.unit, self.id, *self.time_paths):
            if path and path not in groups:
                raise ValueError(f"pattern has no group (?P<{path}>...)")


@lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    """Raises `ValueError`."""
    import regex

    if _copies(pattern) > MAX_COPIES:  # compiling writes each of them out
        raise ValueError(f"pattern repeats a part over {MAX_COPIES:,} times; use + or *")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"pattern is not a regular expression: {error}") from None


def _copies(pattern: str) -> int:
    """At least as many as the counts in braces make of any part."""
    of_groups = prod(max(1, int(n)) for n in re.findall(r"\)\{([0-9]{1,20})", pattern))
    return of_groups * max(map(int, re.findall(r"[^)]\{([0-9]{1,20})", pattern)), default=1)
