"""Hourly roll-ups, written in the transaction that stores their rows."""

from collections import Counter
from typing import Any

from ..db import Database, Row, marks

HOUR = 3600
LARGEST = 1e100  # a value beyond this is left out, so that no sum can overflow
_ADD_HOURLY = """ON CONFLICT (hour, stream) DO UPDATE SET
    readings = hourly.readings + excluded.readings,
    numbers = hourly.numbers + excluded.numbers,
    total = hourly.total + excluded.total,
    low = coalesce(least(hourly.low, excluded.low), hourly.low, excluded.low),
    high = coalesce(greatest(hourly.high, excluded.high), hourly.high, excluded.high),
    last_time = greatest(hourly.last_time, excluded.last_time)"""
_ADD_TRAFFIC = "ON CONFLICT (hour, node, profile) DO UPDATE SET " + ", ".join(
    f"{column} = traffic.{column} + excluded.{column}"
    for column in ("frames", "readings", "payload_bytes", "wire_bytes")
)
_HISTOGRAMS = (("step_time", "hour", HOUR), ("step_day", "day", 24 * HOUR))


def add_readings(db: Database, readings: list[Row]) -> None:
    """Each is (stream, time, value)."""
    hours: dict[tuple[int, int], list[Any]] = {}
    for stream, time, value in readings:
        if time is not None:
            key = int(time // HOUR) * HOUR, stream
            times, values = hours.get(key) or hours.setdefault(key, [[], []])
            times.append(time)
            if value is not None and -LARGEST < value < LARGEST:
                values.append(value)
    rows = [
        (*key, len(times), len(v), sum(v), min(v), max(v), max(times))
        if v
        else (*key, len(times), 0, 0.0, None, None, max(times))
        for key, (times, v) in hours.items()
    ]
    db.insert("hourly", rows, _ADD_HOURLY)


def replace_readings(db: Database, swaps: list[tuple[Row, Row]]) -> None:
    """Takes out each first reading and puts in each second.

    Where retention has removed part of an hour, the old value may live on as its low or high.
    """
    add_readings(db, [new for _, new in swaps])
    touched: dict[int, set[int]] = {}
    for (stream, time, value), _ in swaps:
        if time is not None:
            hour, counted = int(time // HOUR) * HOUR, value is not None and abs(value) < LARGEST
            db.change(
                "UPDATE hourly SET readings = readings - 1, numbers = numbers - ?,"
                " total = total - ? WHERE hour = ? AND stream = ?",
                *(int(counted), value if counted else 0.0, hour, stream),
            )
            touched.setdefault(hour, set()).add(stream)
    for hour, streams in touched.items():
        left: dict[int, list[Row]] = {stream: [] for stream in streams}
        for row in db.rows(
            "SELECT stream, time, value FROM reading WHERE standing = 1 AND time >= ? AND time < ?"
            f" AND stream + 0 IN {marks(list(streams))}",  # the sum keeps the planner on the time
            *(hour, hour + HOUR, *streams),
        ):
            left[row[0]].append(row)
        whole = "DELETE FROM hourly WHERE hour = ? AND stream = ? AND readings = ?"
        again = [rows for s, rows in left.items() if db.change(whole, hour, s, len(rows))]
        add_readings(db, [row for rows in again for row in rows])


def add_frames(db: Database, frames: list[Row], now: float) -> None:
    """Each is (node, profile, readings, payload bytes, wire bytes, and the eight steps).

    Workers share these rows, so they are written in one order, which rules out deadlock.
    """
    hour = int(now // HOUR) * HOUR
    traffic: dict[Row, list[Row]] = {}
    for frame in frames:
        traffic.setdefault((hour, *frame[:2]), []).append(frame[2:5])
    rows = [(*key, len(of), *map(sum, zip(*of, strict=True))) for key, of in traffic.items()]
    db.insert("traffic", sorted(rows), _ADD_TRAFFIC)
    steps = Counter(
        (frame[1], step, bucket(ns))
        for frame in frames
        for step, ns in enumerate(frame[5:])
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
