"""SensorThings services, and responses saved from them, as sources."""

from pathlib import Path

from ..base.needs import Needs
from ..base.source import CheckedSource
from .no_data import FilteredSource
from .settings import SensorThingsSettings


class SensorThingsInput(SensorThingsSettings, kw_only=True, tag="sensorthings"):
    def needs(self) -> Needs:
        files = [self.ca_file] if self.is_service else [self.url]
        return Needs.to_open(files=filter(None, files))

    def open(self, folder: Path) -> CheckedSource:
        if self.is_service:
            from .poller import Poller

            return FilteredSource(Poller(self, folder), self.no_data, self.processing())
        from .file import FileSource

        return FilteredSource(FileSource(self, folder), self.no_data, self.processing())
