"""The address at which each node looks for the server, and what it has heard of a move."""

from pqcity_core.protocol.address import AddressReport

from .database import Database

TOO_OLD = -1  # in place of a serial


def note_enrolment(db: Database, name: str, address: str) -> None:
    db.change("DELETE FROM node_address WHERE node = (SELECT id FROM node WHERE name = ?)", name)
    _add(db, address, "name = ?", name)


def fill_gaps(db: Database, address: str) -> None:
    """For nodes that enrolled under an earlier release, or that only the ledger knows of."""
    _add(db, address, "id NOT IN (SELECT node FROM node_address)")


def _add(db: Database, address: str, which: str, *values: object) -> None:
    rows = [
        (id, address, address) for (id,) in db.rows(f"SELECT id FROM node WHERE {which}", *values)
    ]
    db.insert("node_address (node, enrolled_at, knows)", rows, "ON CONFLICT DO NOTHING")


def enrolled_at(db: Database, node: int) -> str | None:
    address: str | None = db.value("SELECT enrolled_at FROM node_address WHERE node = ?", node)
    return address


def note_report(db: Database, node: int, report: AddressReport | None, uses: str | None) -> None:
    """`uses` is the node's address, if the report shows it."""
    values = (report.serial, report.id, report.progress) if report else (TOO_OLD, b"", "")
    db.change(
        "UPDATE node_address SET serial = ?, announcement = ?, progress = ?,"
        " knows = coalesce(?, knows) WHERE node = ?",
        *values,
        uses,
        node,
    )


def highest_serial(db: Database, below: int) -> int:
    return db.value("SELECT max(serial) FROM node_address WHERE serial < ?", below) or 0
