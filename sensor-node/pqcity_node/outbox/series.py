"""Caps the series of each source, and notices a source that gives only text.

A device that puts a time or a counter into its field names would otherwise fill the server with
series. Those that a source has are never affected. At the cap, idle ones give up their places.
"""

import sqlite3
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from ..readings.items import Described, Item
from .seen import CHUNK

IDLE_DAYS = 7
ONLY_TEXT = (
    "It gives only text, which no chart or limit can use. Set `pattern`, `format` or `decimal` "
    "to read its numbers, or expect_text = true."
)


class Admission(NamedTuple):
    """Nothing of it is on disk until `note`."""

    day: int
    refused: set[str]
    heard: list[int]  # admitted series that have not been heard from on this day
    makes_room: bool


def reported_as(source: str) -> str:
    """The name of the trouble, which stands beside any error of the source's own."""
    return f"{source} (series)"


def admit(
    db: sqlite3.Connection, source: int, items: Sequence[Item], most: int, day: int
) -> Admission:
    names = {hash_of(name): name for name in dict.fromkeys(item.record.series for item in items)}
    hashes, days = list(names), dict[int, int]()
    for start in range(0, len(hashes), CHUNK):
        some = hashes[start : start + CHUNK]
        marks = ",".join("?" * len(some))
        query = f"SELECT hash, day FROM series WHERE source = ? AND hash IN ({marks})"
        days.update(db.execute(query, (source, *some)))
    heard = [one for one, last in days.items() if last != day]
    if not (new := [one for one in hashes if one not in days]):
        return Admission(day, set(), heard, False)
    (held,) = db.execute("SELECT series_count FROM source WHERE id = ?", (source,)).fetchone()
    if makes_room := held + len(new) > most:
        query = "SELECT count(*) FROM series WHERE source = ? AND abs(day - ?) > ?"
        held -= db.execute(query, (source, day, IDLE_DAYS)).fetchone()[0]
        held += sum(abs(last - day) > IDLE_DAYS for last in days.values())
    room = max(0, most - held)
    return Admission(day, {names[one] for one in new[room:]}, heard + new[:room], makes_room)


def note(
    db: sqlite3.Connection, source: int, items: Sequence[Item], admission: Admission, most: int
) -> str | None:
    """Writes at most once a day for a source whose series stay the same. Returns the trouble."""
    day = admission.day
    query = "SELECT series_count, refused_day, number_day FROM source WHERE id = ?"
    before = count, refused_day, number_day = db.execute(query, (source,)).fetchone()
    rows = [(day, source, one) for one in admission.heard]
    if rows:
        db.executemany("UPDATE series SET day = ? WHERE source = ? AND hash = ?", rows)
        insert = "INSERT OR IGNORE INTO series (day, source, hash) VALUES (?, ?, ?)"
        count += db.executemany(insert, rows).rowcount
    if admission.makes_room:
        delete = "DELETE FROM series WHERE source = ? AND abs(day - ?) > ?"
        count -= db.execute(delete, (source, day, IDLE_DAYS)).rowcount
    has_text = [item.is_text for item in items if isinstance(item, Described)]
    refused_day = day if admission.refused else refused_day
    number_day = number_day if all(has_text) else day
    if (count, refused_day, number_day) != before:
        update = "UPDATE source SET series_count = ?, refused_day = ?, number_day = ? WHERE id = ?"
        db.execute(update, (count, refused_day, number_day, source))
    if _is_recent(refused_day, day) and count >= most:
        return (
            f"It has {most:,} series, and readings of further ones are lost. If its field names "
            "keep changing, set `fields`, or `key` and `value`. Or raise outbox.max_series."
        )
    return ONLY_TEXT if has_text and not _is_recent(number_day, day) else None


def _is_recent(day: int | None, today: int) -> bool:
    return day is not None and abs(today - day) <= 1


def hash_of(name: str) -> int:
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest, signed=True)
