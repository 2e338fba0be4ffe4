"""The `[[source]]` tables of `node.toml`, one for each `type`.

A table imports its reader only when it is opened, so a node loads no library that it does not use.
"""

from pathlib import Path
from typing import Protocol, TypeAlias

from ..capture import Source
from .sensorthings.config import SourceConfig


class CheckedSource(Source, Protocol):
    def check(self) -> str:
        """One line on what the source holds, or `PqcityError` with the remedy."""


class SensorThingsTable(SourceConfig, kw_only=True, tag="sensorthings"):
    def local_only(self) -> str | None:
        """Why the server may not set this source, or None if it may.

        A server must not make a node run a program, or open a file or device of its choosing.
        """
        if not self.is_service:
            return "it reads a file"
        return "its ca_file is a file" if self.ca_file else None

    def open(self, folder: Path) -> CheckedSource:
        if self.is_service:
            from .sensorthings.poller import Poller

            return Poller(self, folder)
        from .sensorthings.file import FileSource

        return FileSource(self, folder)


Table: TypeAlias = SensorThingsTable  # the first is the default `type`
