"""How any part of the server, or a command, tells the watcher of a trouble that only it can see."""

from typing import NamedTuple

from .database import Database


class Report(NamedTuple):
    kind: str
    subject: str
    cause: str
    since: float


def report(
    db: Database,
    kind: str,
    cause: str | None,
    now: float,
    *,
    subject: str = "",
    lasts: float | None = None,
) -> None:
    """Says how things stand. An empty `cause` ends the trouble, and a repeat writes nothing.

    `cause` is shown as it is, and kept in the history, so it must quote no secret and no reading.
    `subject` tells several of a kind apart. With `lasts`, the trouble ends by itself that many
    seconds after its latest report.
    """
    which = "FROM report WHERE kind = ? AND subject = ?"
    held = db.row(f"SELECT cause, until {which}", kind, subject)
    if not cause:
        if held:
            db.change(f"DELETE {which}", kind, subject)
    elif held != (cause, until := lasts and now + lasts):
        db.insert(
            "report (kind, subject, cause, since, until)",
            [(kind, subject, cause, now, until)],
            "ON CONFLICT (kind, subject) DO UPDATE SET cause = excluded.cause,"
            " until = excluded.until, since = CASE WHEN report.until < excluded.since"
            " THEN excluded.since ELSE report.since END",
        )


def current(db: Database, now: float) -> list[Report]:
    query = "SELECT kind, subject, cause, since FROM report WHERE until IS NULL OR until > ?"
    return [Report(*row) for row in db.rows(f"{query} ORDER BY kind, subject", now)]
