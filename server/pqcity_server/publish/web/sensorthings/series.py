"""Finds the series that a request asks for, as entities of any kind but Observations."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from werkzeug.exceptions import BadRequest

from ....store import Database, Row
from ...scan import id_list
from .budget import Budget
from .expressions import Expression, evaluator, possible_ids
from .model import KINDS, Series
from .options import Options

SERIES_AT_ONCE = 1_000
_QUERY = """SELECT s.id, {fleet}, s.series, s.name, s.property, s.unit, s.district,
    s.longitude, s.latitude, CASE WHEN s.latitude IS NOT NULL THEN
        (SELECT min(h.hour) FROM hourly h WHERE h.series_id = s.id) END
    FROM series s WHERE """


class Found(NamedTuple):
    total: int | None  # if $count asked for it
    rows: Iterable[Row]  # those of the page, and one more if there is one
    onwards: dict[int, dict[str, str]]  # by a row's id, the options that lead past it


class SeriesFinder:
    """For one request. The public is not told a series' node or source, which is often an address
    or a path, and cannot learn them by filtering or ordering either."""

    def __init__(self, db: Database, budget: Budget, public: bool) -> None:
        self._db, self._budget = db, budget
        self._query = _QUERY.format(fleet="NULL, NULL" if public else "s.node, s.source")
        self._loaded: dict[int, Series] = {}

    def load(self, ids: Collection[int]) -> list[Series]:
        """Those that exist, in the same order."""
        if missing := [id for id in ids if id not in self._loaded]:
            rows = self._db.rows(f"{self._query} s.id IN {id_list(missing)}")
            self._loaded |= {row[0]: Series(*row) for row in rows}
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
        def entities(after: int = 0) -> Iterator[Series]:
            return filter(KINDS[kind].exists, self.matching(chosen.filter, only, after))

        count = sum(1 for _ in entities()) if chosen.counted else None
        by_id = chosen.order[0][0].path == ("id",) and chosen.order[0][0].kind == kind
        token = chosen.written.get("$skiptoken")
        end = chosen.skip + chosen.top + 1 if chosen.top else 0
        if by_id and not chosen.order[0][1] and re.fullmatch(r"[0-9]{1,18}", token or "0"):
            rows = list(islice(entities(int(token or 0)), min(chosen.skip, end), end))
            self._loaded |= {row.id: row for row in rows}
            return Found(count, rows, {row.id: {"$skiptoken": str(row.id)} for row in rows})
        if token is not None:
            raise BadRequest("This $skiptoken is not from an @iot.nextLink of this query.")
        rows = self.load(_sorted_ids(entities(), chosen)[chosen.skip : end])
        onwards = {row.id: {"$skip": str(n)} for n, row in enumerate(rows, chosen.skip + 1)}
        return Found(count, rows, onwards)

    def _all(self, after: int) -> Iterator[Series]:
        query = f"{self._query} s.id > ? ORDER BY s.id LIMIT {SERIES_AT_ONCE}"
        while rows := self._db.rows(query, after):
            yield from map(Series._make, rows)
            after = rows[-1][0]


def _sorted_ids(entities: Iterable[Series], chosen: Options) -> list[int]:
    """What is missing is least."""
    readers = [evaluator(by) for by, _ in chosen.order]
    rows = [(*(read(series) for read in readers), series.id) for series in entities]
    for at, (_, descending) in reversed(list(enumerate(chosen.order))):
        rows.sort(key=lambda row: (row[at] is not None, row[at]), reverse=descending)
    return [row[-1] for row in rows]
