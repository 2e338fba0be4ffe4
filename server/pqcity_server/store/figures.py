"""Keeps `hourly_figure`, for the series whose means `hourly` does not give.

Those are the series with an overlay, another kind of mean, or windows' statistics. New readings
are added in the transaction that stores them. After a change of the overlay or the kind, the stale
hours are worked out again a step at a time, from their readings and from what retention left.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from pqcity_core.overlay import FAR, Overlay

from . import overlays, rollups
from .database import IDS_A_BATCH, Database, Row
from .rollups import HOUR
from .summaries import Summary, figures_of, summarize
from .sums import Figures, Recipe, Sample

READINGS_A_STEP = 15_000
READINGS_AN_HOUR, READINGS_A_SERIES = 5, 100  # what an hour and a series cost by themselves
COLUMNS = [name for name in Figures._fields if name != "kind"]
Place = tuple[int, int]  # a series and an hour
_SAMPLES = """SELECT r.id, r.source, r.series_id, r.key, r.time, r.value,
        CASE WHEN s.statistic IS NOT NULL THEN r.json END
    FROM reading_text r CROSS JOIN series_info s
    WHERE r.id >= ? AND r.id < ? AND r.state + 0 = 1 AND r.time + 0 IS NOT NULL
        AND s.id = r.series_id + 0 AND s.has_figures + 0 = 1"""
# New readings that cannot just be added: corrections, and late parts of windows.
_NOT_ADDED = """SELECT c.reading, old.series_id, old.time
    FROM correction c CROSS JOIN reading old CROSS JOIN series_info s
    WHERE c.reading >= ? AND c.reading < ? AND old.id = c.replaced AND old.time + 0 IS NOT NULL
        AND s.id = old.series_id + 0 AND s.has_figures + 0 = 1
    UNION ALL SELECT r.id, r.series_id, r.time FROM reading r CROSS JOIN series_info s
    WHERE r.id >= ? AND r.id < ? AND s.id = r.series_id + 0 AND s.statistic IS NOT NULL
        AND (SELECT min(twin.id + 0) FROM reading twin WHERE twin.state = 1
            AND twin.series_id = r.series_id AND twin.time = r.time) < r.id"""


_ADD_FIGURES = rollups.merging("hourly_figure", "series_id, hour", COLUMNS)
_ADD_SUMMARIES = rollups.merging("expired_sum", "series_id, hour, part", Summary._fields)


def recipes(db: Database, ids: Collection[int], since: float, until: float) -> dict[int, Recipe]:
    """For the readings in that range."""
    query = "SELECT id, mean_kind, statistic, no_data, overlaid FROM series_info WHERE id IN {}"
    rows = db.among(query, [*ids])[0]
    laid = overlays.load(db, [id for id, *_, overlaid in rows if overlaid], since, until)
    return {
        id: Recipe(kind, statistic, no_data, laid.get(id) or Overlay())
        for id, kind, statistic, no_data, _ in rows
    }


def add(db: Database, batches: Collection[int], expired_until: float) -> None:
    """In the transaction that has stored these new batches, after `hourly` has their readings."""
    if not _are_any(db):
        return
    ends, own = (min(batches) * IDS_A_BATCH, (max(batches) + 1) * IDS_A_BATCH), set(batches)
    rows = [row for row in db.rows(_SAMPLES, *ends) if row[0] // IDS_A_BATCH in own]
    hours = _by_place(db, rows, expired_until)
    _insert(db, {place: recipe.figures(some) for place, recipe, some in _with_recipes(db, hours)})
    for series, hour in {
        (series, rollups.hour_of(time))
        for id, series, time in db.rows(_NOT_ADDED, *ends, *ends)
        if id // IDS_A_BATCH in own
    }:
        _redo(db, series, hour, hour + HOUR)


def note_expiring(db: Database, end: int) -> None:
    """Before retention removes the readings below this id, and before it notes their keys."""
    if _are_any(db):
        hours = _by_place(db, db.rows(_SAMPLES, 0, end), math.inf)
        rows = [
            (*place, part, *summary)
            for place, recipe, some in _with_recipes(db, hours)
            for part, summary in summarize(recipe, some).items()
        ]
        db.insert("expired_sum", rows, _ADD_SUMMARIES)


def rebuild(db: Database, series: int, times: Iterable[float]) -> None:
    """After an erasure: each time's hour counts only the readings that are stored."""
    times = list(times)
    rollups.rebuild(db, series, times)
    query = "SELECT 1 FROM {} WHERE series_id = ? LIMIT 1"
    if any(db.row(query.format(table), series) for table in ("hourly_figure", "expired_sum")):
        for hour in set(map(rollups.hour_of, times)):
            db.change("DELETE FROM expired_sum WHERE series_id = ? AND hour = ?", series, hour)
            _redo(db, series, hour, hour + HOUR)


def step(db: Database) -> bool:
    """Works out some stale hours, each series' newest first. False if there were none."""
    query = "SELECT id, stale_since, stale_until FROM series_info WHERE stale_since IS NOT NULL"
    if not db.row(f"{query} LIMIT 1"):
        return False
    with db.transaction(alone=True):
        room = READINGS_A_STEP
        while room > 0 and (stale := db.row(f"{query} ORDER BY id LIMIT 1")):
            (series, since, until), room = stale, room - READINGS_A_SERIES
            start = since
            for hour, readings in db.rows(
                "SELECT hour, readings FROM hourly WHERE series_id = ? AND hour >= ? AND hour < ?"
                f" ORDER BY hour DESC LIMIT {READINGS_A_STEP // READINGS_AN_HOUR}",
                *stale,
            ):
                if (room := room - readings - READINGS_AN_HOUR) <= 0:
                    start = hour
                    break
            _redo(db, series, start, until)
            left = (since, start) if start > since else (None, None)
            update = "UPDATE series_info SET stale_since = ?, stale_until = ? WHERE id = ?"
            db.change(update, *left, series)
    return True


def work_out(db: Database, series: int, since: int, until: int) -> dict[int, Figures]:
    """Of each of the series' hours in the range. It writes nothing."""
    where = "WHERE series_id = ? AND hour >= ? AND hour < ?", series, since, until
    if not (recipe := recipes(db, [series], since, until).get(series)):
        return {}
    columns = "hour, readings, numbers, total, low, high, last_time"
    hourly = db.rows(f"SELECT {columns} FROM hourly {where[0]} AND readings > 0", *where[1:])
    summaries = defaultdict[int, list[Summary]](list)
    query = f"SELECT hour, {', '.join(Summary._fields)} FROM expired_sum {where[0]}"
    for hour, *fields in db.rows(query, *where[1:]):
        summaries[hour].append(Summary(*fields))
    last_expired = db.value(f"SELECT max(hour) FROM expired_keys {where[0]}", *where[1:])
    rows = db.rows(
        f"SELECT id, source, series_id, key, time, value, {'json' if recipe.statistic else 'NULL'}"
        " FROM reading_text WHERE state = 1 AND series_id = ? AND time >= ? AND time < ?",
        *where[1:],
    )
    stored = _by_place(db, rows, -FAR if last_expired is None else last_expired + HOUR)
    found = {}
    for hour, readings, numbers, total, low, high, last_time in hourly:
        samples, expired = samples_of(recipe, stored.get((series, hour), ())), summaries[hour]
        if readings > len(samples) + sum(each.readings for each in expired):
            whole = Summary(readings, numbers, hour, last_time, low, high, total)
            expired.append(whole.less([*expired, *summarize(recipe, samples).values()]))
        found[hour] = recipe.figures(samples)
        for each in expired:
            found[hour] = found[hour].plus(figures_of(recipe, each))
    return found


def _redo(db: Database, series: int, since: int, until: int) -> None:
    delete = "DELETE FROM hourly_figure WHERE series_id = ? AND hour >= ? AND hour < ?"
    db.change(delete, series, since, until)
    if db.value("SELECT has_figures FROM series_info WHERE id = ?", series):
        hours = work_out(db, series, since, until)
        _insert(db, {(series, hour): figures for hour, figures in hours.items()})


def _insert(db: Database, found: dict[Place, Figures]) -> None:
    rows = []
    for place, figures in found.items():
        own = figures._asdict() | ({} if figures.numbers else {"low": None, "high": None})
        rows.append((*place, *(own[column] for column in COLUMNS)))
    db.insert(f"hourly_figure (series_id, hour, {', '.join(COLUMNS)})", rows, _ADD_FIGURES)


def _are_any(db: Database) -> bool:
    return bool(db.row("SELECT 1 FROM series_info WHERE has_figures = 1 LIMIT 1"))


def samples_of(recipe: Recipe, rows: Iterable[Row]) -> list[Sample]:
    """Each row ends in a reading's time, its raw value and, in a series of windows, its text."""
    if not (statistic := recipe.statistic):
        return [Sample(row[-3], row[-2]) for row in rows]
    return [Sample.of_window(time, raw, text or "", statistic) for *_, time, raw, text in rows]


def _by_place(db: Database, rows: list[Row], expired_until: float) -> dict[Place, list[Row]]:
    """A reading that came again after it had expired is left out, as its hour counts it already."""
    was_counted, found = rollups.counted_before(db), defaultdict[Place, list[Row]](list)
    for row in rows:
        _, _, series, _, time, _, _ = row
        if time > expired_until or not was_counted(row):
            found[series, rollups.hour_of(time)].append(row)
    return found


def _with_recipes(
    db: Database, hours: dict[Place, list[Row]]
) -> Iterator[tuple[Place, Recipe, list[Sample]]]:
    if starts := [hour for _, hour in hours]:
        known = recipes(db, {series for series, _ in hours}, min(starts), max(starts) + HOUR)
        for (series, hour), rows in hours.items():
            yield (series, hour), known[series], samples_of(known[series], rows)
