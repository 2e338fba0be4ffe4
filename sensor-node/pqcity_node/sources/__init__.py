"""Where a node's readings come from: a SensorThings service, or a response saved from one."""

from pathlib import Path
from typing import TYPE_CHECKING

from .sensorthings.config import SourceConfig
from .sensorthings.file import FileSource

if TYPE_CHECKING:
    from .sensorthings.poller import Poller

__all__ = ["SourceConfig", "check_source", "open_source"]


def open_source(config: SourceConfig, folder: Path) -> "FileSource | Poller":
    """Reads nothing yet. Relative paths start at `folder`.

    Two sources of one name would share a cursor, so a node must not run both.
    """
    if not config.is_service:
        return FileSource(config, folder)
    from .sensorthings.poller import Poller

    return Poller(config, folder)


def check_source(config: SourceConfig, folder: Path) -> str:
    """One line on what the source holds, or `PqcityError` with the remedy."""
    return open_source(config, folder).check()
