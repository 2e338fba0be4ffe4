"""The daily audit of a running server, in a process of its own and at the lowest priority.

The `proved` column is only as good as the last audit. Run as a module, this audits one folder.
"""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

from pqcity_broker.supervisor import tied
from pqcity_core import logs
from pqcity_core.errors import PqcityError

from .. import store
from .audit import Audit

log = logging.getLogger(__name__)
LOOK_SECONDS = 900
EVERY_SECONDS = 86_400


class BackgroundAudit:
    def __init__(self, folder: Path) -> None:
        self._closing = Event()
        self._process: subprocess.Popen[bytes] | None = None
        Thread(target=self._run, args=(folder,), name="audit", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        if self._process:
            self._process.kill()

    def _run(self, folder: Path) -> None:
        ended = time.monotonic()
        while not self._closing.wait(LOOK_SECONDS):
            with suppress(PqcityError, OSError):
                with store.open_store(folder, read_only=True) as db:
                    last = db.value("SELECT time FROM task WHERE name = 'audit'") or 0
                # The database may say that an audit is due, but cannot put one off.
                if max(abs(time.time() - last), time.monotonic() - ended) >= EVERY_SECONDS:
                    self._process = subprocess.Popen(
                        tied([sys.executable, "-P", "-m", __name__, folder])
                    )
                    self._process.wait()
                    ended = time.monotonic()


def audit_and_note(folder: Path, show: Callable[[object], None] | None = None) -> int:
    """Records the result for `server status` and the pages, and returns the number of findings.
    `show` is given each line of the report. Without it, only a failure is logged."""
    audit, findings, first = Audit(folder), 0, None
    for finding in audit.findings():
        findings, first = findings + 1, first or finding
        if show:
            show(finding)
    line = (
        f"Readings proved: {audit.proved:,}. Not yet proved: {audit.unproved.total():,}. "
        f"Findings: {findings:,}."
    )
    with suppress(PqcityError, OSError), store.open_store(folder) as db:
        db.note_task("audit", time.time(), not findings, line + f" First: {first}" * bool(findings))
    if show:
        show("\n".join([*audit.notes(), line]))
    elif findings:
        log.error("The audit failed. %s Run `pqcity server audit` for the list.", line)
    return findings


if __name__ == "__main__":
    logs.start()
    os.nice(19)
    try:
        audit_and_note(Path(sys.argv[1]))
    except PqcityError as error:
        sys.exit(f"The audit could not run: {error}")
