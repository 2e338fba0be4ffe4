"""What root keeps of a role's versions, which the service can only read.

    /usr/lib/pqcity                          the package's version
    /var/lib/pqcity-versions/ROLE/SERIAL     a release's
    /var/lib/pqcity-versions/ROLE/current    a link to the release that was last kept, if any
    /run/pqcity-ROLE-update/probation        a link to the release on probation, if any

The package's launcher runs the last of these that exists. The link in /run goes with the helper,
and with the power, so nothing but the rename of `current` can make a release last.

One version writes these files and another reads them, so they may only gain optional fields.
"""

from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.protocol import release
from pqcity_core.protocol.release import Build, ReleaseRefused, Verified

PACKAGE = Path("/usr/lib/pqcity")
HELPER = "pqcity_node.upkeep.versions.helper"
NO_KEY = (
    "No release key is pinned, so this node takes no update. "
    "Run `sudo pqcity {role} install --release-key FINGERPRINT` on it."
)
INTERRUPTED = "Its probation was cut short, by a power cut, a stop or a restart."


class Stage(StrEnum):
    REFUSED = "refused"  # nothing was switched
    PROBATION = "probation"
    KEPT = "kept"
    POSTPONED = "postponed"  # its probation was cut short
    RETURNED = "returned"


class Outcome(Struct, frozen=True):
    """Of the last request to switch."""

    stage: Stage
    version: str  # empty if the helper found no authentic one
    reason: str = ""
    serial: int = 0
    tries: int = 0  # of this release, in a row
    request: str = ""  # the id of the request

    @property
    def is_undecided(self) -> bool:
        return self.stage in (Stage.PROBATION, Stage.POSTPONED)


class Trust(Struct, frozen=True):
    """Fingerprints of release keys, in hexadecimal."""

    pinned: str = ""
    from_package: bool = True  # and so a later package may pin another
    successors: dict[str, str] = {}

    @property
    def key(self) -> str:
        """The one that may sign. Pinning a key again does not undo its replacement."""
        key = self.pinned
        for _ in self.successors:
            key = self.successors.get(key, key)
        return key

    def following(self, keys: Sequence[bytes]) -> "Trust":
        """`keys` are those of a verified release, each replaced by the next."""
        more = dict(pairwise(key.hex() for key in keys))
        return structs.replace(self, successors=self.successors | more)


class Layout:
    def __init__(self, role: str, root: Path = Path("/")) -> None:
        self.role, self.package = role, root / PACKAGE.relative_to("/")
        self.folder = root / "var/lib/pqcity-versions" / role
        self.current = self.folder / "current"
        self.probation = root / f"run/pqcity-{role}-update/probation"
        self.helper_socket = root / f"run/pqcity-{role}-update.socket"  # a datagram starts it

    def is_helper_at_work(self) -> bool:
        return self.probation.parent.exists()

    def kept(self) -> Path:
        """The folder of the version that runs when none is on probation."""
        return self.current.resolve() if self.current.exists() else self.package

    def kept_build(self) -> Build:
        return files.load(self.kept() / machine.BUILD, Build)

    def verify(self, signed: bytes) -> Verified:
        if not (key := self.trust().key):
            raise ReleaseRefused(NO_KEY.format(role=self.role))
        return release.verify(signed, bytes.fromhex(key), self.kept_build())

    def trust(self) -> Trust:
        with suppress(FileNotFoundError):
            return files.load(self.folder / "trust.json", Trust)
        return Trust()

    def save_trust(self, trust: Trust) -> None:
        if trust != self.trust():
            files.write(self.folder / "trust.json", msgspec.json.encode(trust), 0o644)

    def outcome(self) -> Outcome | None:
        """As the helper last wrote it."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.folder / "outcome.json").read_bytes(), type=Outcome)
        return None

    def save_outcome(self, outcome: Outcome) -> None:
        """A reason may quote the service's log, so only its group can read this."""
        files.write(self.folder / "outcome.json", msgspec.json.encode(outcome), 0o640)
