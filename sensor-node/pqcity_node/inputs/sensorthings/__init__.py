"""SensorThings services, and responses saved from them, as sources."""

from pathlib import Path

from ..base.needs import Needs
from ..base.source import CheckedSource
from .settings import SensorThingsSettings


class SensorThingsInput(SensorThingsSettings, kw_only=True, tag="sensorthings"):
    def local_only(self) -> str | None:
        if not self.is_service:
            return "it reads a file"
        return "its ca_file is a file" if self.ca_file else None

    def needs(self) -> Needs:
        return Needs()

    def open(self, folder: Path) -> CheckedSource:
        if self.is_service:
            from .poller import Poller

            return Poller(self, folder)
        from .file import FileSource

        return FileSource(self, folder)
