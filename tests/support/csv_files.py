"""An outbox beside a CSV file that a test writes to."""

import json
import os
from datetime import UTC, datetime

from pqcity_core.observation import interpret

from .sensors import Bench


class CsvBench(Bench):
    def __init__(self, folder):
        super().__init__(folder)
        self.path = folder / "log.csv"

    def add(self, data, mode="ab", written=None, **keys):
        """Writes, reads once, and gives every result that was ever captured."""
        with self.path.open(mode) as file:
            file.write(data if isinstance(data, bytes) else data.encode())
        if written:
            os.utime(self.path, (written, written))
        self.read(**{"type": "csv", "path": "log.csv"} | keys)
        return [json.loads(body)["result"] for body in self.bodies()]

    def replace(self, data, **keys):
        return self.add(data, "wb", **keys)

    def held(self):
        """The current readings, in order: series, time in UTC, and result."""
        found = []
        for (_, series, _), body in self.current().items():
            time = datetime.fromtimestamp(interpret(body).time, UTC)
            found.append((series, f"{time:%Y-%m-%d %H:%M}", json.loads(body)["result"]))
        return sorted(found)

    def described(self):
        return {name: (one["property"], one.get("unit")) for name, one in self.series().items()}
