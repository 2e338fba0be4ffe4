"""How long the windows of a series are, as its readings tell."""

import math
from collections.abc import Iterable, Sequence

from pqcity_core.overlay import FAR

from ..store import Database
from ..store.sums import Sample
from .series import Series

_SENT_AHEAD = '%"count":0}%'  # a raw reading that passed a limit
_LATEST = """SELECT time, json FROM reading_text
    WHERE state = 1 AND series_id = ? AND time <= ? AND json NOT LIKE ?
    ORDER BY time DESC LIMIT 1"""


def at(db: Database, some: Iterable[Series], moment: float = FAR) -> dict[int, float]:
    """In seconds, by id, for those whose last reading up to then is a window."""
    found = {}
    for each in some:
        if each.statistic and (row := db.row(_LATEST, each.id, moment, _SENT_AHEAD)):
            time, text = row
            if seconds := Sample.of_window(time, None, text, each.statistic).seconds:
                found[each.id] = seconds
    return found


def starts(db: Database, some: Sequence[Series], moment: float) -> dict[int, float]:
    """By id, the start of the window within which that time falls, or else the time itself."""
    lengths = at(db, some, moment)
    begun = {id: math.floor(moment / length) * length for id, length in lengths.items()}
    return {each.id: begun.get(each.id, moment) for each in some}
