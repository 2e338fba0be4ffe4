"""The store as CSV, as JSON Lines, and as the published prototype's two timing logs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from msgspec import DecodeError, Raw, json

from pqcity_core.errors import PqcityError
from pqcity_core.observation import too_deep
from pqcity_core.tabular import timestamp, write_csv

from ..store import Database, Row, marks
from . import scan

ROWS_AT_ONCE = 100  # a reading can be a megabyte
COLUMNS = (
    *("node", "source", "series", "name", "property", "unit", "district"),
    *("observation_id", "time", "value", "result", "received", "json"),
)
LOGS = {
    "client-log": {
        "KEM Algorithm": "p.kem",
        "Signature Algorithm": "p.signature",
        "Client Device": "p.device",
        "Encapsulation Time": "b.encapsulate_ns",
        "Encryption Time": "b.encrypt_ns",
        "Client Hash Time": "b.node_hash_ns",
        "Sign Time": "b.sign_ns",
        "Data Size": "b.payload_bytes",
    },
    "server-log": {
        "KEM Algorithm": "p.kem",
        "Signature Algorithm": "p.signature",
        "Server Hash Time": "b.server_hash_ns",
        "Verify Time": "b.verify_ns",
        "Decapsulation Time": "b.decapsulate_ns",
        "Decrypt Time": "b.decrypt_ns",
        "Device Name": "p.device",
    },
}
_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')
_HALF_PAIR = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_READINGS = """SELECT r.id, n.name, o.name, s.series, coalesce(s.label, s.name), s.property, s.unit,
    s.district, r.key, r.time, nullif(r.value, s.no_data), b.time, r.json
FROM reading_text r JOIN series_info s ON s.id = r.series_id JOIN source o ON o.id = r.source
JOIN node n ON n.id = o.node JOIN batch b ON b.id = r.id / 65536 WHERE r.id IN """


class Selection(NamedTuple):
    node: str | None = None
    series: str | None = None
    since: float | None = None
    until: float | None = None  # left out


_decode_members = json.Decoder(dict[str, Raw]).decode


def check(db: Database, format: str, chosen: Selection) -> None:
    """A mistyped name is an error, and not an empty file."""
    if chosen.node is not None and not db.row("SELECT 1 FROM node WHERE name = ?", chosen.node):
        raise PqcityError(f"There is no node {chosen.node!r}. See `pqcity server nodes`.")
    if chosen.series is not None:
        if format in LOGS:
            raise PqcityError("A timing log has a row for each message. Leave out --series.")
        if not db.row("SELECT 1 FROM series_info WHERE series = ?", chosen.series):
            raise PqcityError(f"There is no series {chosen.series!r}. Give its id at the source.")
    if chosen.since is not None and chosen.until is not None and chosen.since >= chosen.until:
        raise PqcityError("--since must be earlier than --until.")


def write(db: Database, out: IO[str], format: str, chosen: Selection) -> None:
    if format in LOGS:
        write_csv(out, LOGS[format], _timings(db, LOGS[format].values(), chosen))
    elif format == "csv":
        write_csv(out, COLUMNS, map(_csv_row, _readings(db, chosen)))
    else:
        out.writelines(map(_json_line, _readings(db, chosen)))


def _readings(db: Database, chosen: Selection) -> Iterator[Row]:
    """In order of time if a time was given, and otherwise of arrival."""
    where, values = _conditions(
        chosen,
        node="r.source IN (SELECT o.id FROM source o JOIN node n ON n.id = o.node AND n.name = ?)",
        series="r.series_id IN (SELECT id FROM series_info WHERE series = ?)",
        until="r.time < ?",
    )
    if chosen.since is None and chosen.until is None:
        windows, order = scan.by_id(db, scan.Span()), "r.id"
    else:
        low = -scan.FAR if chosen.since is None else chosen.since
        high = scan.FAR if chosen.until is None else chosen.until
        windows, order = scan.by_time(db, scan.Span(low, high)), "r.time, r.id"
    for window, ends in windows:
        query = f"SELECT r.id FROM reading r WHERE {window}{where} ORDER BY {order}"
        ids = [id for (id,) in db.rows(query, *ends, *values)]
        for start in range(0, len(ids), ROWS_AT_ONCE):
            some = ids[start : start + ROWS_AT_ONCE]
            rows = {row[0]: row[1:] for row in db.rows(_READINGS + marks(some), *some)}
            yield from (rows[id] for id in some if id in rows)  # retention may have taken some


def _timings(db: Database, columns: Iterable[str], chosen: Selection) -> Iterator[Row]:
    """Only a message runs all eight steps. Each has a row in both logs, in the same order."""
    where, values = _conditions(chosen, node="n.name = ?", since="b.time >= ?", until="b.time < ?")
    query = (
        f"SELECT {', '.join(columns)} FROM batch b CROSS JOIN profile p CROSS JOIN node n"
        " WHERE b.id >= ? AND b.id < ? AND p.id = b.profile AND n.id = b.node"
        f" AND p.mode = 'message'{where} ORDER BY b.id"
    )
    end = 0
    while (start := db.value("SELECT min(id) FROM batch WHERE id >= ?", end)) is not None:
        end = start + scan.WINDOW
        yield from db.rows(query, start, end, *values)


def _conditions(chosen: Selection, **sql: str) -> tuple[str, list[object]]:
    given = {sql[name]: value for name in sql if (value := getattr(chosen, name)) is not None}
    return "".join(f" AND {condition}" for condition in given), list(given.values())


def _csv_row(row: Row) -> Row:
    *names, when, value, received, text = row
    when = None if when is None else timestamp(when)
    return *names, when, value, result(text), timestamp(received), text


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


def _json_line(row: Row) -> str:
    *names, when, value, received, text = row
    line = dict(zip(COLUMNS, (*names, None if when is None else timestamp(when)), strict=False))
    line |= {"value": value, "received": timestamp(received)}
    observation = _on_one_line(text.encode())
    line |= {"observation": observation} | ({} if observation else {"text": text})
    return json.encode(line).decode() + "\n"


def _on_one_line(text: bytes) -> Raw | None:
    """None unless it is JSON."""
    try:
        return None if too_deep(text) else Raw(json.format(text, indent=-1))
    except (DecodeError, UnicodeDecodeError):
        return None
