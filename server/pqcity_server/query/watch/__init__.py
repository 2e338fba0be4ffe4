"""The rules that find troubles. Each threshold stands here or in a view, and nowhere else.

The watcher stores what they find. While no watcher runs, whoever asks has the same rules bring the
stored troubles up to date in memory.
"""

from pathlib import Path

from ...store import Database, hearing
from .. import feed, mutes, troubles
from ..limits import settings_of
from ..troubles import Trouble
from . import exceedances, fleet, limits, series, stuck
from .book import Book


def is_watched(db: Database, now: float) -> bool:
    """Whether the stored troubles are up to date."""
    return bool((watcher := hearing.read(db)) and watcher.is_watching(now))


def current(db: Database, folder: Path, now: float, *, of_series: bool = True) -> list[Trouble]:
    """The troubles that hold, the gravest first.

    Without `of_series` those of series are left out, which is quicker while no watcher runs.
    """
    if is_watched(db, now):
        found = troubles.stored(db)
    else:
        books = [book := Book(db, fleet.TROUBLES)]
        fleet.look(db, book, folder, now, running=False)
        if of_series:
            books += [book := Book(db, series.TROUBLES)]
            series.look(db, book, now)
            books += [book := Book(db, stuck.TROUBLES)]
            stuck.look(db, book, now)
            books += [book := Book(db, limits.TROUBLES)]
            watcher = hearing.read(db)
            limits.Limits(watcher.position if watcher else feed.newest(db)).catch_up(db, book, now)
            books += [book := Book(db, exceedances.TROUBLES)]
            if settings := settings_of(folder):
                exceedances.Exceedances().look(db, book, settings, now)
        held = [each for book in books for each in book.open.values()]
        mutes.set_muted(db, held, now)
        found = troubles.in_order(held + [each for each in [troubles.outage(db)] if each])
    return [each for each in found if of_series or not each.series_id]
