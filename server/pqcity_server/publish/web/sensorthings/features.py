"""Finds the FeaturesOfInterest that readings bring, as those of a sensor on a bus do."""

from collections.abc import Iterator, Sequence

from ....query import paging, readings
from ....query.conditions import Condition, all_of, compare, of_series
from ....query.moving import Moving
from ....query.series import Series
from ....store import Database
from .budget import Budget
from .model import OWN_FEATURES, OwnFeature, own_feature

AT_ONCE = 500


class FeatureFinder:
    """For one request. Like Observations, it knows only current readings that have a time."""

    def __init__(self, db: Database, budget: Budget, moving: Moving) -> None:
        self._db, self._budget, self._moving = db, budget, moving
        self._known: dict[int, Series] = {}

    def load(self, ids: Sequence[int]) -> Iterator[OwnFeature]:
        """Those that exist, in the same order."""
        found = readings.load(self._db, [id - OWN_FEATURES for id in ids], self._known)
        current = (each for each in found if each.is_current and each.time is not None)
        return filter(None, map(own_feature, current))

    def after(self, id: int) -> Iterator[OwnFeature]:
        """In order of id."""
        return self.where(compare("id", ">", max(id - OWN_FEATURES, 0)))

    def where(self, condition: Condition) -> Iterator[OwnFeature]:
        """Those of the readings that meet it, in order of id."""
        check, last = self._budget.check, None
        condition = all_of(condition, of_series(self._moving.ids(self._db, check)))
        while places := paging.page(self._db, condition, [("id", False)], AT_ONCE, last, check):
            yield from self.load([OWN_FEATURES + id for id in places])
            last = places[max(places)]
