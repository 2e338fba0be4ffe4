"""What lies over the readings, as the ledger and `server.toml` have it. The audit holds the tables
to that, and a proof states it."""

import time
from collections.abc import Iterator

from .. import config
from ..config.labels import Labels
from ..control import marks
from ..store import marking, overlays
from ..store.erased import ILL_FORMED
from .findings import Finding
from .stored import Evidence

FOLLOW_SECONDS = 2  # in which a running server takes up a change


def findings(evidence: Evidence) -> Iterator[Finding]:
    for event in list(evidence.ledger.marks.values()):
        if not marks.is_signed(event, evidence.roots):
            yield Finding(
                "forged", event.mark.node, None, None, "a mark lacks the root's signature"
            )
    if differences := _differences(evidence):
        time.sleep(FOLLOW_SECONDS)
        for node, detail in sorted(differences & _differences(evidence), key=str):
            yield Finding("edited", node, None, None, f"{detail}; restart the server to mend it")


def _differences(evidence: Evidence) -> set[tuple[str | None, str]]:
    """A stopped server has not taken up the last edits of `server.toml`, so the settings that it
    last had will do too."""
    db, ledger, folder = evidence.db, evidence.ledger, evidence.folder
    ledger.refresh()
    try:
        with db.snapshot():
            rows = marking.held(db) ^ marks.rows(ledger)
            found = [
                overlays.changes(db, Labels(settings, ledger.cards), None, ledger.marks_by_node())
                for settings in (config.load(folder), config.last_good(folder))
                if settings
            ]
    except ILL_FORMED:
        return {(None, "the calibrations and marks are ill-formed")}
    wrong = set.intersection(*({c.series for c in each if c.alters_values} for each in found))
    return {(row.node, "a mark is not the ledger's") for row in rows} | {
        (each.node, f"what lies over {each.series!r} is not what server.toml and the marks say")
        for each in wrong
    }
