"""Which of a service's series a source reads, by which queries, and what is known of them."""

import logging
from collections.abc import Iterable

from pqcity_core.errors import PqcityError

from ...readings.items import Item
from . import components
from .client import Client, Denied, Fault, Missing, Refused
from .datastreams import catalogue, multi_catalogue, parts
from .dialect import MULTI_EXPAND, Dialect
from .expansion import FALSE
from .pages import Part
from .series import Described, component_series
from .settings import SensorThingsSettings

log = logging.getLogger(__name__)


class Selection:
    def __init__(self, config: SensorThingsSettings, client: Client, dialect: Dialect) -> None:
        self._filter, self._client, self._dialect = config.filter, client, dialect
        self._only = client.address.series  # if the URL names one
        self.ids = listed_ids(config, client)
        self.parts = [Part(series=self._only)]
        self.missing: set[str] = set()  # asked for, but neither listed by the service nor seen
        self.retry_catalogue = False  # it failed in a way that may pass
        self._wanted: set[str] | None = None  # None for all
        self._listed, self._seen = {""}, {self._only} if dialect.largest_page else set[str]()
        self._has_catalogue = False

    @property
    def is_empty(self) -> bool:
        return bool(self.missing) and self.missing == set(self.ids or [self._only])

    def refresh(self) -> Described:
        """Settles which Datastreams are wanted, and returns what they say of themselves."""
        one_by_one = FALSE in self._dialect.proven and not self._only
        from_catalogue = bool(self._filter) or (one_by_one and not self.ids)
        found = self._catalogue(required=from_catalogue)
        self._has_catalogue = found is not None
        ids = sorted(found or ()) if from_catalogue else self.ids
        if from_catalogue and not ids:
            raise Denied("The service lists no such Datastream. Check the filter.")
        if ids and not self._only and (one_by_one or set(ids) != self._wanted):
            self.parts, self._wanted = parts(self._client, self._dialect, ids), set(ids)
        if found is None:
            return {}
        self.missing = {*ids, self._only} - {"", *found, *self._seen}
        self._listed |= set(found)
        # A MultiDatastream that is split has no readings of its own.
        split = () if self._only else {s for s in found if component_series(s, 0) in found}
        return {series: info for series, info in found.items() if series not in split}

    def wants(self, series: str) -> bool:
        return self._wanted is None or series.partition("#")[0] in self._wanted

    def readings(self, rows: list[Item]) -> list[Item]:
        """The wanted rows, with each MultiDatastream's split into its components."""
        if self._wanted is not None:
            rows = [row for row in rows if self.wants(row.record.series)]
        return list(components.split(rows, keep_whole=bool(self._only)))

    def note(self, rows: Iterable[Item]) -> bool:
        """Whether they show a series that the catalogue may have gained since it was read."""
        new = {row.record.series.partition("#")[0] for row in rows} - self._seen
        self._seen |= new
        self.missing -= new
        return self._has_catalogue and bool(new - self._listed)

    def _catalogue(self, required: bool) -> Described | None:
        client, dialect = self._client, self._dialect
        self.retry_catalogue = False
        try:
            found = catalogue(client, dialect, self.ids, self._filter)
            if MULTI_EXPAND in dialect.proven and not (required or self.ids or self._only):
                found = (found or {}) | (multi_catalogue(client, dialect) or {})
            return found
        except PqcityError as error:
            if required:
                raise
            log.info("%s: no names or units for its series: %s", client.address.service, error)
            self.retry_catalogue = isinstance(error, Fault) and not isinstance(error, Refused)
            return {} if self._only and isinstance(error, Missing) else None


def listed_ids(config: SensorThingsSettings, client: Client) -> list[str]:
    return [] if client.address.series else list(map(str, config.datastreams))
