"""Finds the series that a request asks for, as entities of any kind but Observations."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from werkzeug.exceptions import BadRequest

from ....query import series as stored
from ....query.series import Series
from ....store import Database
from .budget import Budget
from .expressions import Expression, evaluator, possible_ids
from .features import FeatureFinder
from .model import FEATURES, KINDS, OWN_FEATURES, Described, Entity, OwnFeature
from .options import Options


class Found(NamedTuple):
    total: int | None  # if $count asked for it
    rows: Iterable[Entity]  # those of the page, and one more if there is one
    onwards: dict[int, dict[str, str]]  # by a row's id, the options that lead past it


class SeriesFinder:
    """For one request."""

    def __init__(self, db: Database, budget: Budget, features: FeatureFinder) -> None:
        self._db, self._budget, self._features = db, budget, features
        self._loaded: dict[int, Series] = {}
        self.known: dict[int, Series] = {}  # for loading readings

    def load(self, ids: Collection[int]) -> list[Series]:
        """Those that exist, in the same order."""
        if missing := [id for id in ids if id not in self._loaded]:
            self._keep(self._prepared(stored.load(self._db, missing)))
        return [self._loaded[id] for id in ids if id in self._loaded]

    def matching(
        self, test: Expression | None, only: int | None, after: int = 0
    ) -> Iterator[Series]:
        """In order of id."""
        ids = test and possible_ids(test) if only is None else [only]
        passes = evaluator(test) if test else bool
        for series in self._all(after) if ids is None else self.load(sorted(ids)):
            self._budget.check()
            if series.id > after and passes(series):
                yield series

    def page(self, kind: str, only: int | None, chosen: Options) -> Found:
        def entities(after: int = 0) -> Iterator[Described]:
            yield from filter(KINDS[kind].exists, self.matching(chosen.filter, only, after))
            if kind == FEATURES:
                yield from self._own_features(chosen.filter, after)

        count = sum(1 for _ in entities()) if chosen.counted else None
        by_id = chosen.order[0][0].path == ("id",) and chosen.order[0][0].kind == kind
        token = chosen.written.get("$skiptoken")
        end = chosen.skip + chosen.top + 1 if chosen.top else 0
        if by_id and not chosen.order[0][1] and re.fullmatch(r"[0-9]{1,18}", token or "0"):
            rows = list(islice(entities(int(token or 0)), min(chosen.skip, end), end))
            self._keep([row for row in rows if isinstance(row, Series)])
            return Found(count, rows, {row.id: {"$skiptoken": str(row.id)} for row in rows})
        if token is not None:
            raise BadRequest("This $skiptoken is not from an @iot.nextLink of this query.")
        ids = _sorted_ids(entities(), chosen)[chosen.skip : end]
        rows = [*self.load([id for id in ids if id < OWN_FEATURES])]
        rows += self._features.load([id for id in ids if id >= OWN_FEATURES])
        rows.sort(key=lambda row: ids.index(row.id))
        onwards = {row.id: {"$skip": str(n)} for n, row in enumerate(rows, chosen.skip + 1)}
        return Found(count, rows, onwards)

    def _own_features(self, test: Expression | None, after: int) -> Iterator[OwnFeature]:
        if (ids := test and possible_ids(test)) is None:
            found = self._features.after(after)
        else:
            first = max(after + 1, OWN_FEATURES)
            found = self._features.load(sorted(id for id in ids if first <= id < 2**63))
        return filter(evaluator(test), found) if test else found

    def _all(self, after: int) -> Iterator[Series]:
        return (each for some in stored.walk(self._db, after) for each in self._prepared(some))

    def _prepared(self, some: list[Series]) -> list[Series]:
        hours = stored.first_hours(self._db, [s.id for s in some if s.latitude is not None])
        for each in some:
            each.first_hour = hours.get(each.id)
        return some

    def _keep(self, some: list[Series]) -> None:
        self._loaded |= (by_id := {each.id: each for each in some})
        self.known |= by_id


def _sorted_ids(entities: Iterable[Described], chosen: Options) -> list[int]:
    """What is missing is least."""
    readers = [evaluator(by) for by, _ in chosen.order]
    rows = [(*(read(series) for read in readers), series.id) for series in entities]
    for at, (_, descending) in reversed(list(enumerate(chosen.order))):
        rows.sort(key=lambda row: (row[at] is not None, row[at]), reverse=descending)
    return [row[-1] for row in rows]
