"""A data logger's CSV file, read from its start and as it grows."""

from pathlib import Path

from ..base.needs import Needs
from ..base.source import CheckedSource
from .settings import CsvSettings


class CsvInput(CsvSettings, kw_only=True, frozen=True, tag="csv"):
    def needs(self) -> Needs:
        return Needs.to_open(files=[self.path])

    def open(self, folder: Path) -> CheckedSource:
        from .source import CsvSource

        return CsvSource(self.name or self.path[-200:], self, folder)
