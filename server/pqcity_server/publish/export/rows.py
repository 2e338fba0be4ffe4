"""A reading as the `csv` and `jsonl` formats give it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError, Raw, json

from pqcity_core.observation import too_deep
from pqcity_core.tabular import timestamp

from ...store import Database, Row, marks

ROWS_AT_ONCE = 100  # a reading can be a megabyte
COLUMNS = (
    *("node", "source", "series", "name", "property", "unit", "district"),
    *("observation_id", "time", "value", "result", "received", "json"),
)
_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')
_HALF_PAIR = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_READINGS = """SELECT r.id, r.series_id, r.key, r.time, r.value, b.time, r.json
    FROM reading_text r JOIN batch b ON b.id = r.id / 65536 WHERE r.id IN """
_SERIES = """SELECT s.id, s.no_data, s.node, s.source, s.series, latest.name, latest.property,
    latest.unit, latest.district FROM series s JOIN series latest ON latest.id = s.line
    WHERE s.id IN """
_decode_members = json.Decoder(dict[str, Raw]).decode


class Reading(NamedTuple):
    """The node, source and series are those that signed it. If another series continues that one,
    the name, property, unit and district are the other's."""

    id: int
    series_id: int
    node: str
    source: str
    series: str
    name: str | None
    property: str | None
    unit: str | None
    district: str | None
    observation_id: str
    time: float | None
    value: float | None
    received: float
    text: str  # as the source wrote it


def readings(db: Database, ids: Sequence[int]) -> Iterator[Reading]:
    """In the order of `ids`, current or not. One that has been removed meanwhile is left out."""
    known: dict[int, Row] = {}  # one join of all would take PostgreSQL longer to plan than to run
    for start in range(0, len(ids), ROWS_AT_ONCE):
        some = ids[start : start + ROWS_AT_ONCE]
        rows = {row[0]: row for row in db.rows(_READINGS + marks(some), *some)}
        if new := [id for id in {row[1] for row in rows.values()} if id not in known]:
            known |= {row[0]: row[1:] for row in db.rows(_SERIES + marks(new), *new)}
        for id, series_id, key, time, value, received, text in filter(None, map(rows.get, some)):
            if series_id in known:
                no_data, *names = known[series_id]
                value = None if value == no_data else value
                yield Reading._make((id, series_id, *names, key, time, value, received, text))


def csv_row(reading: Reading) -> Row:
    """The values of `COLUMNS`."""
    return *_shared(reading), result(reading.text), timestamp(reading.received), reading.text


def json_object(reading: Reading) -> dict[str, object]:
    """For `msgspec.json.encode`, which writes `observation` digit for digit and on one line."""
    observation = _on_one_line(reading.text.encode())
    line = dict(zip(COLUMNS, _shared(reading), strict=False))
    line |= {"received": timestamp(reading.received), "observation": observation}
    return line if observation else line | {"text": reading.text}


def _shared(reading: Reading) -> Row:
    """The columns from `node` to `value`."""
    time = None if reading.time is None else timestamp(reading.time)
    return *reading[2:10], time, reading.value


def result(text: str) -> str | None:
    """A string's content, or any other result as written."""
    written = members(text).get("result", b"null")
    if (token := bytes(written)).startswith(b'"'):
        return json.decode(token, type=str)
    return None if token == b"null" else token.decode()


def members(text: str) -> dict[str, Raw]:
    """An observation's members as valid JSON; none if it is no object.

    Ingest accepts two things that JSON does not. A bare NaN or Infinity is quoted, and half a
    surrogate pair becomes U+FFFD.
    """
    if too_deep(text.encode()):
        return {}
    with suppress(DecodeError):
        return _decode_members(text)
    text = _CONSTANT.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    text = _HALF_PAIR.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    with suppress(DecodeError):
        return _decode_members(text)
    return {}


def _on_one_line(text: bytes) -> Raw | None:
    """None unless it is JSON."""
    try:
        return None if too_deep(text) else Raw(json.format(text, indent=-1))
    except (DecodeError, UnicodeDecodeError):
        return None
