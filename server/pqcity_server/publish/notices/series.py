"""How notices name a series."""

from typing import NamedTuple

from msgspec import json

from ..words import one_line

COLUMNS = "s.node, s.source, s.series, s.name, s.node_label"  # of the view `series`


class Series(NamedTuple):
    node: str
    source: str
    series: str
    name: str | None
    node_label: str | None

    @property
    def subject(self) -> str:
        """A restore may give the series another id, so alarms are kept by its names."""
        return json.encode(self[:3]).decode()

    def __str__(self) -> str:
        place = f"series {self.series}" if self.series else f"source {self.source}"
        is_named = self.name and self.name != self.series
        what = f"{self.name} ({place})" if is_named else place.replace("s", "S", 1)
        return one_line(f"{what} of {node_name(self.node, self.node_label)}")


def node_name(node: str, label: str | None) -> str:
    return one_line(f"{node} ({label})" if label else node)
