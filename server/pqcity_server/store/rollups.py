"""Hourly roll-ups, written in the transaction that stores their rows.

They outlive retention, and remember which readings they count. One that comes again afterwards,
corrected or not, leaves its hour as it was.

If such a correction moves the reading to another hour, it counts there too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from hashlib import blake2b

from pqcity_core.overlay import FAR, LARGEST

from . import resends
from .database import Database, Row

HOUR = 3600
_HASH_BYTES = 4
_EXTREMES = {"low": "<", "first_time": "<", "high": ">", "last_time": ">"}


def merging(table: str, key: str, columns: Iterable[str]) -> str:
    """The end of an INSERT that adds to the row with the same `key`. Of lows, highs and times it
    keeps the more extreme."""

    def merged(column: str) -> str:
        old, new = f"{table}.{column}", f"excluded.{column}"
        if beats := _EXTREMES.get(column):
            return f"CASE WHEN {new} {beats} {old} OR {old} IS NULL THEN {new} ELSE {old} END"
        return f"{old} + {new}"

    return f"ON CONFLICT ({key}) DO UPDATE SET " + ", ".join(f"{c} = {merged(c)}" for c in columns)


_ADD_HOURLY = merging(
    "hourly", "hour, series_id", ("readings", "numbers", "total", "low", "high", "last_time")
)
_ADD_TRAFFIC = merging(
    "traffic", "hour, node, profile", ("frames", "readings", "payload_bytes", "wire_bytes")
)
_HISTOGRAMS = (("step_time", "hour", HOUR), ("step_day", "day", 24 * HOUR))


def add_readings(db: Database, readings: Sequence[Row], expired_until: float) -> None:
    """Each row starts with a reading's id, source, series, key, time and value."""
    hours: dict[tuple[float, int], list[Row]] = {}
    was_counted = counted_before(db)
    for row in readings:
        if (time := row[4]) is not None and (time > expired_until or not was_counted(row)):
            key = time // HOUR, row[2]
            (hours.get(key) or hours.setdefault(key, [])).append(row)
    no_data, sums = no_data_in(db, {rows[0][1] for rows in hours.values()}), []
    for (hour, series), rows in hours.items():
        v = _numbers([row[5] for row in rows], no_data.get(series))
        figures = (len(v), sum(v), min(v), max(v)) if v else (0, 0.0, None, None)
        sums.append((int(hour) * HOUR, series, len(rows), *figures, max([row[4] for row in rows])))
    add_sums(db, sums)


def add_sums(db: Database, sums: Sequence[Row]) -> None:
    db.insert("hourly", sums, _ADD_HOURLY)


def replace_readings(db: Database, swaps: list[tuple[Row, Row]], expired_until: float) -> None:
    """Takes out each first reading and puts in each second.

    Where retention has removed part of an hour, the old value may live on as its low or high.
    """
    add_readings(db, [new for _, new in swaps], expired_until)
    was_counted, no_data = counted_before(db), no_data_in(db, {old[1] for old, _ in swaps})
    touched = set()
    for old, _ in swaps:
        if old[4] is not None and not was_counted(old):
            place, values = (hour_of(old[4]), old[2]), _numbers([old[5]], no_data.get(old[2]))
            db.change(
                "UPDATE hourly SET readings = readings - 1, numbers = numbers - ?,"
                " total = total - ? WHERE hour = ? AND series_id = ?",
                len(values),
                sum(values, 0.0),
                *place,
            )
            touched.add(place)
    _sum_again(db, touched)


def set_no_data(db: Database, series: int, no_data: float | None) -> None:
    """Changes the result that stands for no value, and mends the hours that it touches and what
    targets hold."""
    if (old := db.value("SELECT no_data FROM series_info WHERE id = ?", series)) != no_data:
        db.change("UPDATE series_info SET no_data = ? WHERE id = ?", no_data, series)
        query = "SELECT time FROM reading WHERE state = 1 AND series_id = ? AND value = ?"
        times = [row[0] for value in (old, no_data) for row in db.rows(query, series, value)]
        if not (hours := {hour_of(time) for time in times if time is not None}):
            return
        _sum_again(db, {(hour, series) for hour in hours})
        [(turn, has_figures)] = db.rows(
            "UPDATE series_info SET overlay_turn = overlay_turn + 1 WHERE id = ?"
            " RETURNING overlay_turn, has_figures",
            series,
        )
        resends.add(db, series, turn, [(min(hours), max(hours) + HOUR)])
        if has_figures:
            make_stale(db, series)


def make_stale(db: Database, series: int, since: float = -FAR, until: float = FAR) -> None:
    """The series' figures in this range are to be worked out again, by `figures.step`."""
    query = "SELECT {}(hour) FROM hourly WHERE series_id = ? AND hour >= ? AND hour < ?"
    ends = hour_of(since), math.ceil(until)
    if (first := db.value(query.format("min"), series, *ends)) is not None:
        end = db.value(query.format("max"), series, *ends) + HOUR
        db.change(
            "UPDATE series_info SET stale_since = CASE WHEN stale_since < ? THEN stale_since"
            " ELSE ? END, stale_until = CASE WHEN stale_until > ? THEN stale_until ELSE ? END"
            " WHERE id = ?",
            first,
            first,
            end,
            end,
            series,
        )


def rebuild(db: Database, series: int, times: Iterable[float]) -> None:
    """Each time's hour then counts only the readings that are stored, and none that has expired."""
    for hour in {hour_of(time) for time in times}:
        for table in ("hourly", "expired_keys"):
            db.change(f"DELETE FROM {table} WHERE series_id = ? AND hour = ?", series, hour)
        add_readings(db, _readings_in(db, series, hour), float("-inf"))


def note_expired(db: Database, readings: Iterable[Row]) -> None:
    """Each is the series, key and time of a current reading that retention is about to remove."""
    hours = defaultdict[tuple[int, int], list[tuple[str, float]]](list)
    for series, key, time in readings:
        hours[series, hour_of(time)].append((key, time))
    rows = []
    for at, own in hours.items():
        hashes = {_hash(key) for key, _ in own} | _expired_keys(db, *at)
        rows.append((*at, b"".join(hashes), min(time for _, time in own)))
    update = merging("expired_keys", "series_id, hour", ["first_time"])
    db.insert("expired_keys", rows, f"{update}, hashes = excluded.hashes")


def add_traffic(db: Database, counts: Iterable[Row], now: float) -> None:
    """Each is a node and a profile, with its frames, readings, payload bytes and wire bytes.
    Workers share the roll-ups' rows, so those are written in one order, against deadlock."""
    hour, traffic = hour_of(now), defaultdict[Row, list[Row]](list)
    for each in counts:
        traffic[each[:2]].append(each[2:])
    rows = [(hour, *key, *map(sum, zip(*of, strict=True))) for key, of in traffic.items()]
    db.insert("traffic", sorted(rows), _ADD_TRAFFIC)


def add_steps(db: Database, timed: Iterable[tuple[int, Sequence[int | None]]], now: float) -> None:
    """Each is a profile and one frame's step times."""
    hour = hour_of(now)
    steps = Counter(
        (profile, step, bucket(ns))
        for profile, times in timed
        for step, ns in enumerate(times)
        if ns is not None
    )
    for table, column, span in _HISTOGRAMS:
        db.insert(
            table,
            sorted((hour - hour % span, *key, count) for key, count in steps.items()),
            f"ON CONFLICT ({column}, profile, step, ns)"
            f" DO UPDATE SET frames = {table}.frames + excluded.frames",
        )


def bucket(ns: int) -> int:
    """Keeps four significant bits, and gives the middle of what they leave open."""
    dropped = max(ns.bit_length() - 4, 0)
    return (ns >> dropped << dropped) + (1 << dropped >> 1)


def _sum_again(db: Database, places: Iterable[tuple[int, int]]) -> None:
    """From the readings, for each hour and series of which retention has removed none."""
    for hour, series in places:
        rows = _readings_in(db, series, hour)
        whole = "DELETE FROM hourly WHERE hour = ? AND series_id = ? AND readings = ?"
        if not _expired_keys(db, series, hour) and db.change(whole, hour, series, len(rows)):
            add_readings(db, rows, float("-inf"))


def _readings_in(db: Database, series: int, hour: int) -> list[Row]:
    return db.rows(
        "SELECT id, source, series_id, key, time, value FROM reading"
        " WHERE state = 1 AND series_id = ? AND time >= ? AND time < ?",
        series,
        hour,
        hour + HOUR,
    )


def _numbers(values: list[float | None], no_data: float | None) -> list[float]:
    return [v for v in values if v is not None and -LARGEST < v < LARGEST and v != no_data]


def no_data_in(db: Database, sources: set[int]) -> dict[int, float]:
    query = "SELECT id, no_data FROM series_info WHERE no_data IS NOT NULL AND source IN {}"
    return {row[0]: row[1] for row in db.among(query, list(sources))[0]}


def counted_before(db: Database) -> Callable[[Row], bool]:
    """Whether a reading has expired before, so that its hour counts it already."""
    keys = cache(lambda series, hour: _expired_keys(db, series, hour))
    return lambda row: bool(held := keys(row[2], hour_of(row[4]))) and _hash(row[3]) in held


def _expired_keys(db: Database, series: int, hour: int) -> set[bytes]:
    query = "SELECT hashes FROM expired_keys WHERE series_id = ? AND hour = ?"
    hashes = db.value(query, series, hour) or b""
    return {hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)}


def _hash(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=_HASH_BYTES).digest()


def hour_of(time: float) -> int:
    return int(time // HOUR) * HOUR
