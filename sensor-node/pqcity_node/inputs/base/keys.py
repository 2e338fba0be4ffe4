"""The kinds of value that the keys of several types of source take."""

from typing import Annotated

from msgspec import Meta

from ...readings.durations import seconds

Text = Annotated[str, Meta(min_length=1, pattern=r"\A[^\x00-\x1f]*\Z")]
Name = Annotated[Text, Meta(max_length=200)]


def check_duration(duration: float | str, key: str) -> None:
    if not 0 < seconds(duration) <= 1e9:
        raise ValueError(f'{key} must be a duration above zero, such as 30, "5m" or "12h"')


def check_interval(interval: float | str) -> None:
    check_duration(interval, "interval")
