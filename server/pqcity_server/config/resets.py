"""Keeps a section with its sensor when a service resets its ids, and gives them to others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from .derived import origin_of
from .selection import Candidate, before_resets, matches
from .series import SeriesRule

Service = tuple[str, str]  # a node, and a source's name before any reset


class _Sensor(NamedTuple):
    number: int  # 1 before the first reset
    service: Service
    measured: Candidate
    sent: Candidate

    def has_id(self, term: str) -> bool:
        return term == self.sent.series or matches(term, self.measured.series)


class Resets:
    """Of each node, `series` has all or none. A sensor is known by the name that its node sent."""

    def __init__(self, series: Sequence[Candidate]) -> None:
        places = [(each, *before_resets(each.source)) for each in series]
        reset = {(each.node, source) for each, source, number in places if number > 1}
        self._sensors = {
            each.id: _Sensor(number, (each.node, source), origin_of(each).measured, each)
            for each, source, number in places
            if (each.node, source) in reset
        }
        self._by_name = defaultdict[tuple[Service, str | None], list[_Sensor]](list)
        for each in self._sensors.values():
            self._by_name[each.service, each.measured.name].append(each)

    def followed(self, rule: SeriesRule, chosen: Set[int]) -> Set[int]:
        """The sensors that first had the ids which it names, under their later ids too."""
        if not (self._sensors and chosen):
            return chosen
        meant = self.without_reassigned(rule, chosen)
        _, sources, terms = rule.terms()
        later = {
            each.sent.id
            for first in self._named_by(rule, meant)
            if any(map(first.has_id, terms))
            and any(matches(source, first.service[1]) for source in sources or ["*"])
            for each in self._under_later_ids(first)
        }
        return {*meant, *later} if later else meant

    def meant_by(self, rule: SeriesRule, chosen: Set[int]) -> Set[int]:
        """The series that the rule's `public` holds for. Where a reset leaves doubt, `true` opens
        fewer of them and `false` closes more."""
        if rule.public:
            return self.without_reassigned(rule, chosen)
        return {*chosen, *self._successors(self._named_by(rule, chosen))}

    def without_reassigned(self, rule: SeriesRule, chosen: Set[int]) -> Set[int]:
        """`chosen`, less the sensors that got the rule's id from another sensor in a reset."""
        if not (named := self._named_by(rule, chosen)):
            return chosen
        terms = rule.selection().series
        reassigned = {id for term in terms for id in _reassigned(term, named)}
        return chosen - reassigned if reassigned else chosen

    def _named_by(self, rule: SeriesRule, chosen: Set[int]) -> list[_Sensor]:
        """The earliest first. A section that takes every series names none."""
        if not self._sensors or rule.series is None or "*" in rule.selection().series:
            return []
        sensors = (self._sensors[id] for id in chosen if id in self._sensors)
        return sorted(sensors, key=lambda each: each.number)

    def _under_later_ids(self, first: _Sensor) -> list[_Sensor]:
        """None where sensors share its name, since nothing then says which is which."""
        namesakes = self._by_name[first.service, first.measured.name] if first.sent.name else []
        ids = {(each.number, each.measured.series) for each in namesakes}
        if len(ids) > len({number for number, _ in ids}):
            return []
        return [e for e in namesakes if e.number > first.number and e.sent.name == first.sent.name]

    def _successors(self, in_order: list[_Sensor]) -> Iterator[int]:
        """The later ones that have the same name, or none yet."""
        first: dict[tuple[Service, str | None], int] = {}
        for each in in_order:
            for name in each.measured.name, None:
                first.setdefault((each.service, name), each.number)
        for key, number in first.items():
            yield from (each.measured.id for each in self._by_name[key] if each.number > number)


def _reassigned(term: str, in_order: list[_Sensor]) -> Iterator[int]:
    """Those that `term` chooses by an id which was first another sensor's."""
    first: dict[tuple[Service, str], str | None] = {}
    for sensor in in_order:
        service, each = sensor.service, sensor.measured
        if sensor.has_id(term) and first.setdefault((service, each.series), each.name) != each.name:
            yield each.id
