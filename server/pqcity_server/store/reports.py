"""How any part of the server, or a command, tells the watcher of a trouble that only it can see."""

from typing import NamedTuple

from .database import Database

LOSS_SECONDS = 3600  # for which a reading that a forwarding target lacks is a trouble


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


def report_forwarding_losses(db: Database, now: float) -> None:
    """Of each target that has refused or missed further readings."""
    for name, refused, missed in db.rows(
        "SELECT name, refused, missed FROM forward WHERE refused + missed > lack_reported"
        " AND listed = 1"
    ):
        cause = (
            f"{name} lacks readings: it has refused {refused:,}, and retention removed {missed:,} "
            "before they were sent."
        )
        with db.transaction():
            report(db, "forward-loss", cause, now, subject=name, lasts=LOSS_SECONDS)
            db.change("UPDATE forward SET lack_reported = ? WHERE name = ?", refused + missed, name)
