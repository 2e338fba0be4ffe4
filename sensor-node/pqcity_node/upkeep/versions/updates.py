"""The service's side of an update: whether it can take one, the wish to switch, and the outcome."""

import sys
from pathlib import Path

from msgspec import structs

from pqcity_core import machine
from pqcity_core.protocol.release import Manifest
from pqcity_core.systemd.install import installed_folder

from ...readings.redaction import redact
from .layout import NO_KEY, Layout, Outcome, Stage
from .staging import Staging

NOT_PACKAGED = "This node is not a service of the Debian package, so it takes no update."
INTERRUPTED = "Its probation was cut short, as by a power cut."
TRIES = 2  # before a cause that may not be the release's is held against it


def layout_of(folder: Path) -> Layout | None:
    """If `folder` is a service's, and this program is the package or a release."""
    roles = (role for role in ("node", "gateway") if installed_folder(role) == folder.absolute())
    return next(map(Layout, roles), None) if machine.build() else None


class Updates:
    """Any thread may call it."""

    def __init__(self, folder: Path, layout: Layout | None, home: Path = Path(sys.prefix)) -> None:
        """`home` is the folder of the version that runs."""
        self._folder, self._layout, self._home = folder, layout, home
        self.on_probation = bool(layout and home.parent == layout.folder and home != layout.kept())
        self.wanted: Manifest | None = None

    def obstacle(self) -> str | None:
        """Why this node takes no update at all."""
        if not self._layout:
            return NOT_PACKAGED
        return None if self._layout.trust().key else NO_KEY.format(role=self._layout.role)

    def staging(self) -> Staging:
        """Only if there is no `obstacle`, and not on probation."""
        assert self._layout and not self.on_probation
        return Staging(self._folder, self._layout)

    def switch(self, manifest: Manifest | None) -> None:
        """Once all its files are staged, and for as long as the server offers it. None takes the
        wish back. The service is restarted when the time is right, which after a return is hours
        later. The wish does not outlast the process."""
        self.wanted = manifest

    def outcome(self) -> Outcome | None:
        """Of the last switch, unless another version has been installed since."""
        if not (self._layout and (outcome := self._layout.outcome())):
            return None
        kept = self._layout.kept_build().serial
        if 0 < outcome.serial < kept:
            return None
        if outcome.serial == kept:
            return structs.replace(outcome, stage=Stage.KEPT, reason="")
        if outcome.stage is Stage.KEPT:
            return None
        if outcome.stage is Stage.PROBATION and not self._layout.probation.exists():
            stage = Stage.POSTPONED if outcome.tries < TRIES else Stage.RETURNED
            return structs.replace(outcome, stage=stage, reason=INTERRUPTED)
        return structs.replace(outcome, reason=redact(outcome.reason))
