"""Each message's step times, in the columns of the published prototype's two logs."""

from collections.abc import Iterator

from ...store import Database, Row
from .. import scan
from .selection import Selection, node_ids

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


def timings(db: Database, log: str, chosen: Selection) -> Iterator[Row]:
    """Only a message runs all eight steps. Each has a row in both logs, in the same order."""
    nodes = f"AND b.node + 0 IN {scan.id_list(node_ids(db, chosen))}" if chosen.node else ""
    query = (
        f"SELECT {', '.join(LOGS[log].values())} FROM batch b CROSS JOIN profile p"
        " WHERE b.id >= ? AND b.id < ? AND p.id = b.profile AND p.mode = 'message'"
        f" AND b.time + 0 BETWEEN ? AND ? {nodes} ORDER BY b.id"
    )
    return _in_windows(db, query, chosen)


def _in_windows(db: Database, query: str, chosen: Selection) -> Iterator[Row]:
    end = 0
    while (start := db.value("SELECT min(id) FROM batch WHERE id >= ?", end)) is not None:
        end = start + scan.WINDOW
        yield from db.rows(query, start, end, *chosen.times())
