"""The store as CSV, as JSON Lines, and as the published prototype's two timing logs."""

from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from msgspec import json

from pqcity_core.errors import PqcityError
from pqcity_core.tabular import write_csv

from ...store import Database, Row
from .. import scan
from .rows import COLUMNS, Reading, csv_row, json_object, members, readings, result

__all__ = ["COLUMNS", "Reading", "csv_row", "json_object", "members", "readings", "result"]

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


class Selection(NamedTuple):
    node: str | None = None
    series: str | None = None
    since: float | None = None
    until: float | None = None  # left out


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
        write_csv(out, COLUMNS, map(csv_row, _readings(db, chosen)))
    else:
        out.writelines(json.encode(json_object(r)).decode() + "\n" for r in _readings(db, chosen))


def _readings(db: Database, chosen: Selection) -> Iterator[Reading]:
    """In order of time if a time was given, and otherwise of arrival."""
    where, values = _conditions(
        chosen,
        node="r.source IN (SELECT o.id FROM source o JOIN node n ON n.id = o.node AND n.name = ?)",
        series="r.series_id IN (SELECT id FROM series_info WHERE series = ?)",
        until="r.time < ?",
    )
    if chosen.since is None and chosen.until is None:
        windows, order = scan.by_id(db, scan.Range()), "r.id"
    else:
        low = -scan.FAR if chosen.since is None else chosen.since
        high = scan.FAR if chosen.until is None else chosen.until
        windows, order = scan.by_time(db, scan.Range(scan.Span(low, high))), "r.time, r.id"
    for window, ends in windows:
        query = f"SELECT r.id FROM reading r WHERE {window}{where} ORDER BY {order}"
        yield from readings(db, [id for (id,) in db.rows(query, *ends, *values)])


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
