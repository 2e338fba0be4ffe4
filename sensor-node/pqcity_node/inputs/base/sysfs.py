"""Sensors that a kernel driver shows as a folder of files."""

import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path

from msgspec import structs

from pqcity_core.disk.config import Positive

from ...readings.reading import SeriesSettings
from ...readings.unusable import Unusable
from .keys import Name, Text, check_interval
from .needs import Needs
from .sampling import Outcome, Sampler

TRIES, RETRY_SECONDS = 3, 0.2  # a DHT22 often fails a read


class BusSettings(SeriesSettings, kw_only=True, frozen=True):
    """`pqcity node sensors` lists what is attached for every type that derives from this."""

    name: Name | None = None
    path: Text
    interval: float | str = 60
    timeout: Positive = 30  # probes on parasite power take turns, at 750 ms each

    def __post_init__(self) -> None:
        super().__post_init__()
        check_interval(self.interval)

    @classmethod
    def kernel_path(cls) -> str:
        """The default that the type gives `path`."""
        return next(str(field.default) for field in structs.fields(cls) if field.name == "path")

    def needs(self) -> Needs:
        return Needs()

    @abstractmethod
    def open(self, folder: Path) -> "BusSource": ...


class BusSource(Sampler):
    def __init__(self, settings: BusSettings, folder: Path) -> None:
        is_kernels = settings.path == settings.kernel_path()
        name = settings.name or str(settings.__struct_config__.tag if is_kernels else settings.path)
        super().__init__(name, settings, settings.interval, settings.timeout)
        self._path = folder / settings.path
        self._expected = {series.partition("/")[0] for series in settings.names if "/" in series}


def read_channel(series: str, read: Callable[[], list[Outcome]]) -> list[Outcome]:
    """Tries `read` again while it raises `OSError` or `ValueError`."""
    for attempt in range(TRIES):
        time.sleep(RETRY_SECONDS if attempt else 0)
        try:
            return read()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
    return [Unusable(f"{series} cannot be read ({cause})")]


def attribute(device: Path, name: str) -> str:
    """Empty if the device has none."""
    with suppress(OSError):
        return (device / name).read_text(errors="replace").strip("\0\n ")
    return ""


def numbers(path: Path) -> list[Decimal]:
    with suppress(InvalidOperation):
        values = [Decimal(word) for word in path.read_text().split()]
        if values and all(value.is_finite() for value in values):
            return values
    raise ValueError(f"{path.name} holds no number")
