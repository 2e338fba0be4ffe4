"""`[[node]]` in `server.toml`: what the operator sets for the nodes whose names match."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import Word
from pqcity_core.protocol.remote_sources import check_sources
from pqcity_core.protocol.settings import Settings, SourceTable

from .selection import is_pattern, matches

Text = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f]*\Z")]


class NodeSection(Settings):
    """The keys here stay on the server, and those of `Settings` go to the node."""

    match: Text | list[Text]  # names, or patterns with *, ? and [0-9]
    district: Text | None = None
    label: Text | None = None
    retired: bool | None = None
    # Of the release to roll out. An empty one takes back what an earlier section gave.
    version: Word | None = None

    def check_sources(self) -> None:
        """Raises `PqcityError` at one that no node accepts."""
        check_sources(self.source or [])
        for table in self.source or []:
            if misplaced := [key for key in table if key in Settings.__struct_fields__]:
                raise PqcityError(
                    f"One [[node.source]] cannot have its own `{misplaced[0]}`. Directly under "
                    "[[node]], it holds for the whole node."
                )

    @property
    def patterns(self) -> list[str]:
        return [self.match] if isinstance(self.match, str) else self.match

    def matches(self, name: str) -> bool:
        return any(matches(pattern, name) for pattern in self.patterns)


class NodeSections:
    """Plain names are indexed, so a fleet can have a section for each node."""

    def __init__(self, sections: Sequence[NodeSection]) -> None:
        self._sections = sections
        self._by_name, self._with_wildcard = defaultdict[str, list[int]](list), list[int]()
        for index, section in enumerate(sections):
            if any(map(is_pattern, section.patterns)):
                self._with_wildcard.append(index)
            else:
                for name in set(section.patterns):
                    self._by_name[name].append(index)

    def of(self, name: str) -> NodeSection:
        """All the sections that match this node, merged. For each key the latest one wins.

        Sources add up: a later one replaces only the same source, and `source = []` drops all.
        """
        found = [index for index in self._with_wildcard if self._sections[index].matches(name)]
        merged = NodeSection(name)
        for index in sorted(found + self._by_name.get(name, [])):
            section, earlier = self._sections[index], merged.source or []
            for key, value in structs.asdict(section).items():
                if value is not None and key != "match":
                    setattr(merged, key, value)
            if section.source:
                replaced = list(map(_identity, section.source))
                kept = [table for table in earlier if _identity(table) not in replaced]
                merged.source = kept + section.source
        return merged


def _identity(table: SourceTable) -> object:
    place = table.get("type", "sensorthings"), table.get("url"), table.get("unit_id", 1)
    return table.get("name") or place
