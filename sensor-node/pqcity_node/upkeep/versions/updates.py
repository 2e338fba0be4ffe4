"""The service's side of an update: whether it can take one, its request, and the outcome."""

import math
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.protocol.release import Build, Manifest
from pqcity_core.protocol.update_report import MAX_REASON_CHARACTERS
from pqcity_core.systemd.install import installed_folder

from ...readings.redaction import redact
from .layout import INTERRUPTED, NO_KEY, Layout, Outcome, Stage
from .staging import Staging

NOT_PACKAGED = "This node is not a service of the Debian package, so it takes no update."
NO_HELPER = "The helper gave no verdict. See `journalctl -u pqcity-{role}-update` on the node."
TRIES = 2  # before a probation that was cut short is held against the release
MAX_CALLS, LOOK_SECONDS = 3, 30


def layout_of(folder: Path) -> Layout | None:
    """If `folder` is a service's, and this program is the package or a release."""
    roles = (role for role in ("node", "gateway") if installed_folder(role) == folder.absolute())
    return next(map(Layout, roles), None) if machine.build() else None


class Updates:
    """For the node's main thread."""

    def __init__(self, folder: Path, layout: Layout | None, home: Path = Path(sys.prefix)) -> None:
        """`home` is the folder of the version that runs. The helper restarts the service at the
        end of a probation."""
        self._folder, self._layout = folder, layout
        self.build = files.load(home / machine.BUILD, Build) if layout else None
        settled = (layout.kept(), layout.package) if layout else (home,)
        self.on_probation = home.resolve() not in (path.resolve() for path in settled)
        self.hide: Callable[[str], str] = redact  # a running node also knows its secrets
        self.wanted: Manifest | None = None
        self.request = ""  # the id of the request to switch
        self._calls, self._looked = 0, -math.inf
        self._unanswered: Outcome | None = None

    def obstacle(self) -> str | None:
        """Why this node takes no update at all."""
        if not self._layout:
            return NOT_PACKAGED
        return None if self._layout.trust().key else NO_KEY.format(role=self._layout.role)

    def describe(self) -> str | None:
        """For `node status`. None if this is not the package's service."""
        if not self._layout:
            return None
        text = self.obstacle() or f"It takes those of the key {self._layout.trust().key[:16]}."
        if last := self.outcome():
            text += f" {last.version or 'The last'}: {last.stage}. {last.reason}"
        return text.strip()

    def staging(self) -> Staging:
        """Only if there is no `obstacle`, and not on probation."""
        assert self._layout and not self.on_probation
        return Staging(self._folder, self._layout)

    def switch(self, manifest: Manifest | None) -> None:
        """Once all its files are staged, and for as long as the server offers it. None takes the
        request back. It ends with its verdict, and with the process."""
        if manifest is not self.wanted:
            self.wanted, self.request = manifest, secrets.token_hex(8) if manifest else ""
            self._calls, self._looked = 0, -math.inf

    def tick(self, now: float) -> bool:
        """False if this process should end, since it is on probation and no helper watches it."""
        if not self._layout or now - self._looked < LOOK_SECONDS:
            return True
        self._looked = now
        if self.wanted and self.request:
            self._call_helper(self._layout, self.wanted)
        return not self.on_probation or self._layout.probation.exists()

    def _call_helper(self, layout: Layout, wanted: Manifest) -> None:
        """Has systemd start the helper, until that has given a verdict."""
        if (last := layout.outcome()) and last.request == self.request:
            self.request, self._unanswered = "", None
        elif layout.is_helper_at_work():
            return
        elif self._calls == MAX_CALLS:
            reason = NO_HELPER.format(role=layout.role)
            self._unanswered = Outcome(Stage.REFUSED, wanted.version, reason, request=self.request)
            self.request = ""
        else:
            self._calls, self._unanswered = self._calls + 1, None
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller:
                caller.sendto(b"\n", socket.MSG_DONTWAIT, str(layout.helper_socket))

    def outcome(self) -> Outcome | None:
        """Of the last switch, unless another version has been installed since."""
        if self._unanswered or not (self._layout and (outcome := self._layout.outcome())):
            return self._unanswered
        kept = self._layout.kept_build().serial
        if 0 < outcome.serial < kept:
            return None
        if outcome.serial == kept:
            return structs.replace(outcome, stage=Stage.KEPT, reason="")
        if outcome.stage is Stage.KEPT:
            return None
        is_watched = outcome.stage is Stage.PROBATION and self._layout.is_helper_at_work()
        if outcome.is_undecided and not is_watched:
            stage = Stage.POSTPONED if outcome.tries < TRIES else Stage.RETURNED
            return structs.replace(outcome, stage=stage, reason=INTERRUPTED)
        # Hidden before it is cut, since half a secret cannot be recognised.
        reason = outcome.reason and self.hide(outcome.reason)[:MAX_REASON_CHARACTERS]
        return structs.replace(outcome, reason=reason)
