"""How each series is doing, by the view `series_status`."""

from collections.abc import Iterable, Sequence

from ..store import Database
from .series import Series
from .troubles import Trouble

STATES = ("active", "new", "silent", "misdated", "empty", "retired", "revoked")
FUTURE_SECONDS = 300  # a time further ahead than this is wrong, as in the view
_STATUS = """SELECT series_id, series_state, measured, latest, cadence FROM series_status
    WHERE series_id IN {}"""


def fill(db: Database, series: Sequence[Series], troubles: Iterable[Trouble] = ()) -> None:
    """Sets the status of each and of those that it continues, with its own of these `troubles`."""
    by_id = {part.id: part for each in series for part in each.parts()}
    for id, *status in db.among(_STATUS, sorted(by_id))[0]:
        each = by_id[id]
        each.state, each.last_time, each.value, each.cadence = status
        each.troubles = []
    for trouble in troubles:
        if trouble.series_id in by_id:
            by_id[trouble.series_id].troubles.append(trouble)
