"""What the `[[series]]` and `[[node]]` sections say of one series or node. Later sections win."""

from collections import defaultdict
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from . import ServerConfig
from .series import Place, before_resets, is_pattern, matches, patterns

CACHED_NODES = 100_000


class SeriesLabels(NamedTuple):
    """None where the node's own word stands."""

    name: str | None = None
    district: str | None = None
    unit: str | None = None
    property: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    no_data: float | None = None
    high: float | None = None
    low: float | None = None
    retired: bool = False


class Labels:
    """A section with no pattern is looked up, so there can be one for each series of a city."""

    def __init__(self, settings: ServerConfig) -> None:
        self._rules, self._sections = settings.series, settings.node
        self.are_empty = not (self._rules or self._sections)
        self.any_continues = any(rule.continues is not None for rule in self._rules)
        self._exact = defaultdict[tuple[str | None, ...], list[int]](list)
        self._patterned = defaultdict[str | None, list[int]](list)  # by their `node`
        for at, rule in enumerate(self._rules):
            if any(map(is_pattern, patterns(rule))):
                self._patterned[rule.node].append(at)
            else:
                self._exact[patterns(rule)].append(at)
        self._node_patterns = [None, *filter(is_pattern, self._patterned)]
        self._patterned_for = lru_cache(CACHED_NODES)(self._find_patterned)
        self.of_node = lru_cache(CACHED_NODES)(settings.node_sections.of)

    def are_from(self, settings: ServerConfig) -> bool:
        return settings.series == self._rules and settings.node == self._sections

    def of(self, node: str, source: str, series: str) -> SeriesLabels:
        """The node's district is the default, and a retired node retires its series."""
        own = self.of_node(node)
        merged: dict[str, Any] = {"district": own.district}
        for at in self.covering((node, source, series)):
            given = ((key, getattr(self._rules[at], key)) for key in SeriesLabels._fields)
            merged |= {key: value for key, value in given if value not in (None, "")}
        merged["retired"] = bool(own.retired or merged.get("retired"))
        return SeriesLabels(**merged)

    def continued_by(self, place: Place) -> Place | None:
        """Patterns for the series that the one at `place` continues."""
        rules = (self._rules[at] for at in reversed(self.covering(place)))
        return next((r.continued_by(place) for r in rules if r.continues is not None), None)

    def covering(self, place: Place) -> list[int]:
        """The positions of the `[[series]]` sections that apply."""
        node, source, series = place
        places = product((None, node), {None, source, before_resets(source)[0]}, (None, series))
        exact = [at for each in places for at in self._exact.get(each, ())]
        others = [at for at in self._patterned_for(node) if self._rules[at].covers(place)]
        return sorted(exact + others)

    def _find_patterned(self, node: str) -> list[int]:
        keys = {node, *(pattern for pattern in self._node_patterns if matches(pattern, node))}
        return [at for key in keys for at in self._patterned.get(key, ())]
