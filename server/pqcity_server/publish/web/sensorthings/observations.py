"""Finds the Observations that a request asks for."""

from collections.abc import Iterator

from msgspec import DecodeError, json
from werkzeug.exceptions import BadRequest

from ....query import paging, readings, restricted
from ....query.conditions import Condition, all_of, of_series
from ....query.readings import Reading
from ....query.slices import FAR
from ....store import Database
from .budget import Budget
from .conditions import COLUMNS, from_filter
from .features import FeatureFinder
from .options import Options
from .series import Found, SeriesFinder

MAX_SKIP = 100_000


class ObservationFinder:
    """For one request."""

    def __init__(
        self, db: Database, budget: Budget, series: SeriesFinder, features: FeatureFinder
    ) -> None:
        self._db, self._budget, self._series, self._features = db, budget, series, features

    def load(self, ids: list[int]) -> Iterator[Reading]:
        """Each that is still current and has a time, in the same order."""
        found = readings.load(self._db, ids, self._series.known)
        return (each for each in found if each.is_current and each.time is not None)

    def page(self, series_id: int | None, chosen: Options, only: Condition) -> Found:
        if chosen.skip > MAX_SKIP:
            raise BadRequest(f"$skip is at most {MAX_SKIP:,}. Follow @iot.nextLink.")
        db, check = self._db, self._budget.check
        where = of_series(restricted.series_ids(db) if series_id is None else [series_id])
        where = all_of(where, only)
        if chosen.filter:
            passing = lambda test: (s.id for s in self._series.matching(test, series_id))  # noqa: E731
            scope = where
            features = lambda more: self._features.where(all_of(scope, more))  # noqa: E731
            where = all_of(where, from_filter(chosen.filter, passing, features))
        count = paging.count(db, where, check) if chosen.counted else None
        order = [(COLUMNS[by.path[0]], falls) for by, falls in chosen.order]
        after, limit = _place(chosen), chosen.skip + chosen.top + 1
        places = paging.page(db, where, order, limit, after, check) if chosen.top else {}
        onwards = {
            id: {"$skiptoken": json.encode(places[id]).decode()} for id in [*places][chosen.skip :]
        }
        return Found(count, self.load(list(onwards)), onwards)


def _place(chosen: Options) -> list[int | float] | None:
    """That of the last reading on the page before."""
    if "$skiptoken" not in chosen.written:
        return None
    try:
        last = json.decode(chosen.written["$skiptoken"], type=list[int | float])
    except DecodeError:
        last = []
    if len(last) != len(chosen.order) or any(isinstance(v, int) and abs(v) > FAR for v in last):
        raise BadRequest("This $skiptoken is not from an @iot.nextLink of this query.")
    return last
