"""Windows, and the raw values in them.

Values stay for a while after their window is sent. So one that is repeated counts once, and one
that is late or corrected has the window sent again, under the same identity. A value that comes
after its window is forgotten starts a further window of the same interval, which replaces none.
A correction that comes so late is left out, since the value that it corrects stays counted.

A window that another card may have sent must not be replaced by one that is this card's first of
the series, or that lacks readings. If this card has dated all its values itself, they are new, and
go as a further window. If not, the window is left out.
"""

import math
import sqlite3
from collections.abc import Iterator
from hashlib import blake2b
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from msgspec import json

from pqcity_core.protocol.records import Kind, Record

from ...readings.clock import iso
from ...readings.processing.places import feature_of_interest
from ...readings.processing.rule import Output, Plan
from ...readings.processing.statistics import Totals

GRACE_SECONDS, GRACE_SHARE = 2, 0.05  # that a window waits past its end; the longer of the two
LONGEST_POLL = 900  # seconds of its source's interval that a window waits besides
KEPT_SAMPLES = 100_000  # and fewer under a small cap; those of unsent windows always stay
SAMPLE_BYTES = 100
USUAL_OF = 12  # earlier windows, whose counts say how many values to expect
JITTER = 0.1  # of a wait, by which a pace may miss dividing the window
UNCERTAIN = "time uncertain: so marked in some of its readings"


class Sample(NamedTuple):
    key: str | None  # None if no other can replace it
    time: float
    value: float | None  # None takes an earlier one back
    is_doubtful: bool
    place: tuple[float, float] | None


class Closed(NamedTuple):
    source: str
    records: list[Record]
    lost: int = 0  # values, if the window cannot be sent


def can_correct(db: sqlite3.Connection, series: int, span: float, sample: Sample) -> bool:
    """False if the earlier value went into a window that is forgotten."""
    since = _start_of_window(sample, span)
    held = "SELECT 1 FROM sample WHERE series = ? AND key = ?"
    whole = "SELECT 1 FROM window WHERE series = ? AND since = ? AND part = ''"
    return bool(
        not _may_be_forgotten(db, series, since)
        or db.execute(held, (series, sample.key)).fetchone()
        or db.execute(whole, (series, since)).fetchone()
    )


def add(db: sqlite3.Connection, series: int, plan: Plan, samples: list[Sample], now: float) -> None:
    """`series` is a row of `processed`. Marks the windows that have ended as due."""
    assert plan.window
    span, windows = plan.window, dict[float, int]()
    latest: dict[int, float] = {}  # of each window that has gained a value
    for sample in samples:
        former_window, former = _held(db, series, sample.key)
        if former == sample:
            continue
        if former:
            db.execute("DELETE FROM sample WHERE series = ? AND key = ?", (series, sample.key))
            db.execute("UPDATE window SET due = coalesce(due, 0) WHERE id = ?", (former_window,))
        if sample.value is None:
            continue
        start = _start_of_window(sample, span)
        if start not in windows:
            windows[start] = _window(db, series, start, span, sample)
        window = windows[start]
        db.execute(
            "INSERT INTO sample VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (series, window, *sample[:4], *(sample.place or (None, None))),
        )
        if window != former_window:  # a correction is no reason to wait for more
            latest[window] = max(latest.get(window, sample.time), sample.time)
    # The wait is counted from the arrival, since a logger's times may lag the node's clock.
    wait = max(GRACE_SECONDS, GRACE_SHARE * span) + min(plan.poll_seconds, LONGEST_POLL)
    db.executemany(
        "UPDATE window SET outputs = ?, due = ? + until - ? WHERE id = ?",
        [(json.encode(plan.outputs), now + wait, time, id) for id, time in latest.items()],
    )
    db.execute(
        "UPDATE window SET due = 0 WHERE series = ?1 AND due IS NOT NULL AND until <= ?2",
        (series, max(latest.values(), default=-math.inf)),
    )


def make_all_due(db: sqlite3.Connection) -> None:
    db.execute("UPDATE window SET due = 0 WHERE due IS NOT NULL")


def any_due(db: sqlite3.Connection, now: float, after_id: int) -> bool:
    return bool(_due(db, now, after_id, 1))


def take_due(
    db: sqlite3.Connection, now: float, delivered: dict[str, float], after_id: int, most: int
) -> Iterator[Closed]:
    """`delivered` is, by source, the time of the newest reading that earlier cards delivered."""
    for id in _due(db, now, after_id, most):
        source, series, since, until, part, outputs, earlier_count = db.execute(
            "SELECT source, p.id, since, until, part, outputs, count"
            " FROM window w JOIN processed p ON p.id = w.series WHERE w.id = ?",
            (id,),
        ).fetchone()
        totals, shared = _summarise(db, id, (since + until) / 2)
        db.execute("UPDATE window SET due = NULL, count = ? WHERE id = ?", (totals.count, id))
        newest = delivered.get(source, -math.inf)
        expected = _expected_count(db, id, series, since, until)
        is_first = since <= newest and not _has_earlier(db, series, since)
        if is_first or (since <= newest and totals.count < expected):
            first = _first_if_all_are_new(db, id)
            if not is_first and (not first or (earlier_count and not part)):
                yield Closed(source, [], max(1, totals.count - earlier_count))
                continue
            if not first:
                # If `newest` is the window's own time, the server has the window.
                unsent = _count_after(db, id, newest) if since < newest else 0
                yield Closed(source, [], max(0, min(unsent, totals.count - earlier_count)))
                continue
            part = part or _part_name(first)
            db.execute("UPDATE window SET part = ? WHERE id = ?", (part, id))
        interval, records = f"{iso(since)}/{iso(until)}", []
        for output in json.decode(outputs, type=list[Output]):
            fields: dict[str, object] = {"@iot.id": f"{interval}#{part}"} if part else {}
            parameters: dict[str, float] = {"count": totals.count}
            if 0 < totals.count < expected:
                parameters["coverage"] = round(totals.count / expected, 6)
            if output.method == "direction":
                parameters["resultant"] = round(totals.resultant, 3)
            fields |= {
                "phenomenonTime": interval,
                "result": totals.result(output.method),
                "parameters": parameters,
            }
            records.append(Record(Kind.READING, output.series, json.encode(fields | shared)))
        yield Closed(source, records)


def forget_oldest(db: sqlite3.Connection, cap_bytes: float) -> None:
    """Its cost is that of the windows that are kept, so it is not for each capture."""
    (held,) = db.execute("SELECT total(count + 1) FROM window WHERE due IS NULL").fetchone()
    surplus, oldest = held - min(KEPT_SAMPLES, cap_bytes / 10 / SAMPLE_BYTES), []
    rows = db.execute("SELECT id, series, since, count FROM window WHERE due IS NULL ORDER BY id")
    while surplus > 0 and (row := rows.fetchone()):
        oldest.append(row[:3])
        surplus -= row[3] + 1
    rows.close()
    db.executemany("DELETE FROM sample WHERE window = ?", [row[:1] for row in oldest])
    db.executemany("DELETE FROM window WHERE id = ?", [row[:1] for row in oldest])
    db.executemany(
        "UPDATE processed SET forgotten_from = min(coalesce(forgotten_from, ?2), ?2),"
        " forgotten_to = max(coalesce(forgotten_to, ?2), ?2) WHERE id = ?1",
        [row[1:] for row in oldest],
    )


def _held(db: sqlite3.Connection, series: int, key: str | None) -> tuple[int, Sample | None]:
    """The sample with that key, after the id of its window."""
    query = "SELECT * FROM sample WHERE series = ? AND key = ?"
    if key is None or not (row := db.execute(query, (series, key)).fetchone()):
        return 0, None
    _, window, _, time, value, is_doubtful, *place = row
    return window, Sample(key, time, value, is_doubtful, None if None in place else tuple(place))


def _start_of_window(sample: Sample, span: float) -> float:
    return math.floor(sample.time / span) * span


def _window(db: sqlite3.Connection, series: int, since: float, span: float, first: Sample) -> int:
    place = series, since, since + span
    query = "SELECT id FROM window WHERE series = ? AND since = ? AND until = ?"
    if row := db.execute(query, place).fetchone():
        return int(row[0])
    part = _part_name(first[:3]) if _may_be_forgotten(db, series, since) else ""
    insert = "INSERT INTO window (series, since, until, part) VALUES (?, ?, ?, ?)"
    return db.execute(insert, (*place, part)).lastrowid or 0


def _part_name(first_sample: tuple[object, ...]) -> str:
    return blake2b(repr(first_sample).encode(), digest_size=4).hexdigest()


def _first_if_all_are_new(db: sqlite3.Connection, window: int) -> tuple[object, ...] | None:
    """The window's first sample, if the node has dated them all, which leaves them no key."""
    query = "SELECT count(key), min(time), value FROM sample WHERE window = ?"
    keyed, time, value = db.execute(query, (window,)).fetchone()
    return None if keyed or time is None else (None, time, value)


def _count_after(db: sqlite3.Connection, window: int, time: float) -> int:
    query = "SELECT count(*) FROM sample WHERE window = ? AND time > ?"
    return int(db.execute(query, (window, time)).fetchone()[0])


def _may_be_forgotten(db: sqlite3.Connection, series: int, since: float) -> bool:
    query = "SELECT 1 FROM processed WHERE id = ? AND ? BETWEEN forgotten_from AND forgotten_to"
    return bool(db.execute(query, (series, since)).fetchone())


def _due(db: sqlite3.Connection, now: float, after_id: int, most: int) -> list[int]:
    """A window that would wait longer than any can has seen the clock step back."""
    query = (
        "SELECT id FROM window INDEXED BY unsent_window WHERE due IS NOT NULL"
        f" AND (due <= ?1 OR due > ?1 + 2 * (until - since) + {GRACE_SECONDS + LONGEST_POLL})"
        " AND id > ?2 ORDER BY series, since LIMIT ?3"
    )
    return [id for (id,) in db.execute(query, (now, after_id, most))]


def _summarise(
    db: sqlite3.Connection, window: int, middle: float
) -> tuple[Totals, dict[str, object]]:
    """With the members that all its statistics share. Its place is that of its middle."""
    totals, shared, nearest = Totals(), dict[str, object](), math.inf
    query = "SELECT time, value, is_doubtful, longitude, latitude FROM sample WHERE window = ?"
    for time, value, is_doubtful, *place in db.execute(f"{query} ORDER BY time, rowid", (window,)):
        totals.add(value)
        if is_doubtful:
            shared["resultQuality"] = UNCERTAIN
        if None not in place and abs(time - middle) < nearest:
            nearest = abs(time - middle)
            shared["FeatureOfInterest"] = feature_of_interest((place[0], place[1]))
    return totals, shared


def _expected_count(
    db: sqlite3.Connection, window: int, series: int, since: float, until: float
) -> int:
    """How many a whole window has, going by a usual one of those before it, or else by its own
    pace. Where the pace does not divide the window, the lower of the two counts is whole.

    The usual one is the median of `USUAL_OF`. Those that a young series lacks count as its fullest,
    so that a few short windows do not set the norm.
    """
    query = (
        "SELECT count, id FROM window WHERE series = ? AND since < ? AND until - since = ?"
        " AND count > 0 ORDER BY since DESC LIMIT ?"
    )
    earlier = db.execute(query, (series, since, until - since, USUAL_OF)).fetchall()
    if not earlier:
        return _count_at_pace(db, window, until - since)
    usual, typical = sorted(earlier)[: USUAL_OF // 2][-1]
    at_its_pace = _count_at_pace(db, typical, until - since) or usual
    if len(earlier) == 1:  # the first may have begun late, so only its pace tells
        usual = max(usual, _count_without_gaps(db, window, until - since))
    return int(min(usual, at_its_pace))


def _count_at_pace(db: sqlite3.Connection, window: int, span: float) -> int:
    query = "SELECT count(*), max(time) - min(time) FROM sample WHERE window = ?"
    count, seconds = db.execute(query, (window,)).fetchone()
    return int(span * (count - 1) / seconds + JITTER if seconds else count)


def _count_without_gaps(db: sqlite3.Connection, window: int, span: float) -> int:
    times = db.execute("SELECT DISTINCT time FROM sample WHERE window = ? ORDER BY time", (window,))
    waits = [later - earlier for (earlier,), (later,) in pairwise(times)]
    return int(span / median_high(waits) + JITTER) if waits else 0


def _has_earlier(db: sqlite3.Connection, series: int, since: float) -> bool:
    query = (
        "SELECT 1 FROM window WHERE series = ?1 AND since < ?2"
        " UNION ALL SELECT 1 FROM processed WHERE id = ?1 AND forgotten_from < ?2"
    )
    return bool(db.execute(query, (series, since)).fetchone())
