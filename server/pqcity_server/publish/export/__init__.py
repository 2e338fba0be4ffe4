"""The store as files: CSV, JSON Lines and timing logs for programs, and tables for people."""

from typing import IO

from msgspec import json

from pqcity_core.tabular import write_csv

from ...config.selection import Selection
from ...query import readings, series, timings
from ...store import Database
from .features import feature_of
from .rows import COLUMNS, csv_row, json_object, members, published_result, result, result_or_text

__all__ = [
    "COLUMNS",
    "LOGS",
    "csv_row",
    "feature_of",
    "json_object",
    "members",
    "published_result",
    "result",
    "result_or_text",
    "write",
]

# The columns of the published prototype's two logs. Only a message runs all eight steps, and each
# has a row in both, in the same order.
LOGS = {
    "client-log": {
        "KEM Algorithm": "kem",
        "Signature Algorithm": "signature",
        "Client Device": "device",
        "Encapsulation Time": "encapsulate_ns",
        "Encryption Time": "encrypt_ns",
        "Client Hash Time": "node_hash_ns",
        "Sign Time": "sign_ns",
        "Data Size": "payload_bytes",
    },
    "server-log": {
        "KEM Algorithm": "kem",
        "Signature Algorithm": "signature",
        "Server Hash Time": "server_hash_ns",
        "Verify Time": "verify_ns",
        "Decapsulation Time": "decapsulate_ns",
        "Decrypt Time": "decrypt_ns",
        "Device Name": "device",
    },
}


def write(db: Database, out: IO[str], format: str, selection: Selection) -> None:
    """A format for programs."""
    if format in LOGS:
        write_csv(out, LOGS[format], timings.messages(db, selection, [*LOGS[format].values()]))
        return
    found = readings.within(db, series.chosen_lines(db, selection), selection)
    if format == "csv":
        write_csv(out, COLUMNS, map(csv_row, found))
    else:
        out.writelines(json.encode(json_object(each)).decode() + "\n" for each in found)
