"""What the `[[series]]` and `[[node]]` sections say of series and nodes. Later sections win."""

from collections.abc import Callable, Iterable, Sequence, Set
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from pqcity_core.means import KindOfMean
from pqcity_core.zones import zone_named

from . import ServerConfig
from .derived import origin_of
from .resets import Resets
from .selection import Candidate, NodeIndex, SeriesIndex
from .series import SeriesRule

CACHED_NODES = 100_000
Covered = list[tuple[SeriesRule, Set[int]]]  # each section, with the ids of its series
_NONE = frozenset[int]()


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
    public: bool | None = None
    retired: bool = False


_FOLLOWING = [key for key in SeriesLabels._fields if key not in ("public", "district")]


class OverlaySettings(NamedTuple):
    """What the sections lay over a series' readings."""

    calibration: tuple[tuple[float, float, float], ...] = ()  # each since, gain and offset
    valid: tuple[float | None, float | None] = None, None
    mean: KindOfMean | None = None


def digest_of(settings: ServerConfig) -> str:
    """Of all that `Labels` gives to nodes and series. A source's password has no part in it."""
    nodes = [(each.match, each.label, each.district, each.retired) for each in settings.node]
    return sha256(repr((settings.series, nodes, settings.zone)).encode()).hexdigest()


class Labels:
    """For a fleet with these `nodes`. Give its methods all of a node's series or none, under the
    names that the node sent."""

    def __init__(self, settings: ServerConfig, nodes: Iterable[str]) -> None:
        self._rules, self._sections = settings.series, settings.node
        self._zone = settings.zone
        self._selections = [rule.selection() for rule in self._rules]
        self.are_empty = not (self._rules or self._sections)
        self.any_continues = any(rule.continues is not None for rule in self._rules)
        self.any_name_series = any(rule.series is not None for rule in self._rules)
        self._any_overlay = any(map(self._overlay_keys, self._rules))
        self.of_node = lru_cache(CACHED_NODES)(settings.node_sections.of)
        self.nodes = self._index(nodes)

    def are_from(self, settings: ServerConfig) -> bool:
        own = self._rules, self._sections, self._zone
        return (settings.series, settings.node, settings.zone) == own

    def set_fleet(self, nodes: Iterable[str]) -> bool:
        """Returns whether a section now chooses other nodes than before. That happens if it names
        a node by its label, and a new node has that text as its name."""
        before, self.nodes = self.nodes, self._index(nodes)
        return any(before.find(term) - self.nodes.find(term) for term in before.found_by_label)

    def of(self, series: Sequence[Candidate]) -> dict[int, SeriesLabels]:
        """By id. The node's district is the default, and a retired node retires its series."""
        merged: dict[int, dict[str, Any]] = {
            each.id: {"district": self.of_node(each.node).district} for each in series
        }
        resets = Resets(series)
        statistics = self._derived(series, lambda each: self._as_written(each, Resets(each)))
        for (rule, ids), derived in zip(self._as_written(series, resets), statistics, strict=True):
            if rule.public is not None and (ids or derived):
                for id in resets.meant_by(rule, {*ids, *derived}):
                    merged[id]["public"] = rule.public
            if rule.district:  # it lets accounts in, so it does not follow a name through a reset
                for id in resets.without_reassigned(rule, ids):
                    merged[id]["district"] = rule.district
            followed = resets.followed(rule, ids)
            for key in _FOLLOWING if followed else ():
                if (value := getattr(rule, key)) not in (None, ""):
                    for id in followed:
                        merged[id][key] = value
        for each in series:
            own = merged[each.id]
            own["retired"] = bool(self.of_node(each.node).retired or own.get("retired"))
        return {id: SeriesLabels(**own) for id, own in merged.items()}

    def overlay_settings(self, series: Sequence[Candidate]) -> dict[int, OverlaySettings]:
        """By id, for those that a section lays anything over."""
        found: dict[int, OverlaySettings] = {}
        if not self._any_overlay:
            return found
        statistics = {each.id: origin_of(each).statistic for each in series}
        for (rule, ids), derived in zip(self.covered(series), self.derived(series), strict=True):
            given = self._overlay_keys(rule) if ids or derived else {}
            for id in {*ids, *derived} if given else ():
                own = dict(given)
                if id not in ids:
                    own.pop("mean", None)
                if statistics[id] in ("sum", "increase"):
                    own = _for_total(own, statistics[id] == "sum", is_passed_on=id in derived)
                found[id] = found.get(id, OverlaySettings())._replace(**own)
        return found

    def derived(self, series: Sequence[Candidate]) -> list[dict[int, str]]:
        """For each section with `calibration`, `valid` or `public`, the series that are derived
        from what it chooses: each one's statistic, by its id."""
        return self._derived(series, self.covered)

    def _derived(
        self, series: Sequence[Candidate], choose: Callable[[Sequence[Candidate]], Covered]
    ) -> list[dict[int, str]]:
        origins = [*map(origin_of, series)]
        statistics = {measured.id: statistic for measured, statistic in origins if statistic}
        if not statistics:
            return [{} for _ in self._rules]
        return [
            {}
            if rule.calibration is None and rule.valid is None and rule.public is None
            else {id: statistics[id] for id in ids if id in statistics}
            for rule, ids in choose([each.measured for each in origins])
        ]

    def _overlay_keys(self, rule: SeriesRule) -> dict[str, Any]:
        given: dict[str, Any] = {"mean": rule.mean} if rule.mean else {}
        if rule.valid is not None:
            given["valid"] = rule.valid_range()
        if rule.calibration is not None:
            zone = zone_named(self._zone)
            given["calibration"] = tuple(
                (c.start(zone), c.gain, c.offset) for c in rule.calibration
            )
        return given

    def covered(self, series: Sequence[Candidate]) -> Covered:
        """A section that names an id stays with its sensor through a reset of ids."""
        resets = Resets(series)
        return [(r, resets.followed(r, ids)) for r, ids in self._as_written(series, resets)]

    def with_reassigned(self, series: Sequence[Candidate]) -> set[int]:
        """The indexes of the sections that name an id which a reset gave to another sensor."""
        resets = Resets(series)
        written = enumerate(self._as_written(series, resets))
        return {at for at, (rule, ids) in written if resets.without_reassigned(rule, ids) != ids}

    def _as_written(self, series: Sequence[Candidate], resets: Resets) -> Covered:
        """A section that gives a name sees the node's name for a series, and any other section
        sees the name that is shown."""
        nodes, rules = {each.node for each in series}, self._rules
        in_reach = {
            at: selection
            for at, selection in enumerate(self._selections)
            if not selection.node
            or any(not self.nodes.find(term).isdisjoint(nodes) for term in selection.node)
        }
        sent = SeriesIndex(self.nodes, series)
        found = {at: sent.select(each) for at, each in in_reach.items() if rules[at].name}
        names = {
            id: rules[at].name
            for at, ids in found.items()
            for id in resets.followed(rules[at], ids)
        }
        renamed = (each._replace(name=names.get(each.id, each.name)) for each in series)
        shown = SeriesIndex(self.nodes, renamed) if names else sent
        found |= {at: shown.select(each) for at, each in in_reach.items() if at not in found}
        return [(rule, found.get(at, _NONE)) for at, rule in enumerate(rules)]

    def _index(self, nodes: Iterable[str]) -> NodeIndex:
        return NodeIndex({name: self.of_node(name).label for name in nodes})


def _for_total(given: dict[str, Any], is_sum: bool, *, is_passed_on: bool) -> dict[str, Any]:
    """A sum or an increase is not of the raw values' size, so their range is not passed on to it.
    An offset cancels out of an increase. A sum would need it once for each raw value, so it stays
    raw, and is not flagged as calibrated, while there is one."""
    own = {key: value for key, value in given.items() if not (is_passed_on and key == "valid")}
    if "calibration" in own:
        own["calibration"] = tuple(
            (since, 1 if offset and is_sum else gain, 0)
            for since, gain, offset in own["calibration"]
        )
    return own
