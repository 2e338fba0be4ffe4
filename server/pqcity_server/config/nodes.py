"""`[[node]]` in `server.toml`: what the operator sets for the nodes whose names match."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from pqcity_core.disk.config import NotNegative, Positive
from pqcity_core.protocol.keys import standard_name
from pqcity_core.protocol.limits import MAX_RECORDS

Text = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f]*\Z")]
SourceTable = dict[str, Any]  # as in node.toml; only the node can check it
_STAY_ON_THE_SERVER = ("match", "district", "label", "retired")


class NodeSection(Struct):
    """A key that is left out is None."""

    match: Text | list[Text]  # names, or patterns with *, ? and [0-9]
    district: Text | None = None
    label: Text | None = None
    retired: bool | None = None
    kem: str | None = None
    signature: str | None = None
    mode: Literal["auto", "message", "channel"] | None = None
    batch_size: Annotated[int, Meta(ge=1, le=MAX_RECORDS)] | None = None
    flush_interval: NotNegative | None = None
    heartbeat_interval: Positive | None = None
    checkpoint_interval: Positive | None = None
    source: list[SourceTable] | None = None

    def __post_init__(self) -> None:
        if self.kem is not None:
            self.kem = standard_name(self.kem, "kem")
        if self.signature is not None:
            self.signature = standard_name(self.signature, "signature")

    def __repr__(self) -> str:
        return f"NodeSection(match={self.match!r}, ...)"  # a source may hold a password

    @property
    def patterns(self) -> list[str]:
        return [self.match] if isinstance(self.match, str) else self.match

    def matches(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns)

    def sent_to_node(self) -> dict[str, Any]:
        """The keys that are set and are the node's to apply, as node.toml names them."""
        return {
            key: value
            for key, value in structs.asdict(self).items()
            if value not in (None, []) and key not in _STAY_ON_THE_SERVER
        }


class NodeSections:
    """Plain names are indexed, so a fleet can have a section for each node."""

    def __init__(self, sections: Sequence[NodeSection]) -> None:
        self._sections = sections
        self._by_name, self._with_wildcard = defaultdict[str, list[int]](list), list[int]()
        for index, section in enumerate(sections):
            if set("".join(section.patterns)) & set("*?["):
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
