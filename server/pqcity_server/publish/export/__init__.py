"""The store as files: CSV, JSON Lines and timing logs for programs, and tables for people."""

from typing import IO

from msgspec import json

from pqcity_core.tabular import write_csv

from ...store import Database
from . import selection
from .logs import LOGS, timings
from .rows import COLUMNS, Reading, csv_row, json_object, members, readings, result
from .selection import Selection

__all__ = ["COLUMNS", "LOGS", "Reading", "Selection"]
__all__ += ["csv_row", "json_object", "members", "readings", "result", "write"]


def write(db: Database, out: IO[str], format: str, chosen: Selection) -> None:
    """A format for programs. Readings come in order of time if one is given, or else of arrival."""
    if format in LOGS:
        write_csv(out, LOGS[format], timings(db, format, chosen))
        return
    windows = selection.windows(db, chosen, selection.series_ids(db, chosen), chosen.limits_time())
    found = (each for window in windows for each in readings(db, [row[0] for row in window]))
    if format == "csv":
        write_csv(out, COLUMNS, map(csv_row, found))
    else:
        out.writelines(json.encode(json_object(each)).decode() + "\n" for each in found)
