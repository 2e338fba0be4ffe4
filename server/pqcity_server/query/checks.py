"""What the doctor finds in the store: the troubles, and what deserves a word though it is none."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import pqcity_crypto as crypto

from ..config import ServerConfig
from ..store import Database
from . import idle_sections, inventory, limits, restricted, series, server, watch
from .restricted import Restricted, Share
from .watch.server import BACK_UP
from .words import count, size, span

_FAILURES = ("audit", "settings", "address")  # of the server's troubles; the others are warnings
_TESTED_AFRESH = ("stopped", "ingest", "broker")  # by the doctor itself


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def examine(
    db: Database, folder: Path, settings: ServerConfig | None, now: float
) -> Iterator[Finding]:
    """`settings` is None if the doctor has already found a mistake in them."""
    disk, troubles = server.disk(db, folder, now), watch.current(db, folder, now)
    held = f"{size(disk.store)} in {db.dialect.name}, and {size(disk.free)} free"
    yield Finding("ok", "database", held)
    own = [each for each in troubles if each.about == "server"]
    for each in own:
        if each.kind not in _TESTED_AFRESH and (each.kind != "settings" or settings):
            verdict: Literal["FAIL", "warn"] = "FAIL" if each.kind in _FAILURES else "warn"
            yield Finding(verdict, each.kind.removeprefix("old-"), each.cause)
    kinds, backup = {each.kind for each in own}, server.last_backup(db)
    if "clock" not in kinds:
        yield Finding("ok", "clock", time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(now)))
    if not backup and "backup" not in kinds:
        yield Finding("warn", "backup", f"There is none yet. {BACK_UP}")
    elif backup and not kinds & {"backup", "old-backup"}:
        yield Finding("ok", "backup", f"the last one is {span(now - backup)} old")
    for text in idle_sections.find(db, settings) if settings else ():
        yield Finding("warn", "settings", text)
    for text in _counted_in_part(db, settings) if settings else ():
        yield Finding("ok", "limits", text)
    yield from (Finding("warn", "algorithms", text) for text in _advisories(db, settings))
    if nodes := {each.node for each in troubles if each.about == "node"}:
        text = f"{count(len(nodes), 'node')} in trouble. See `pqcity server nodes --trouble`."
        yield Finding("warn", "nodes", text)
    if troubled := {each.series_id for each in troubles if each.about == "series"}:
        text = f"{len(troubled):,} series in trouble. See `pqcity server troubles`."
        yield Finding("warn", "series", text)


def _counted_in_part(db: Database, settings: ServerConfig) -> Iterator[str]:
    """A line for each audience that sees a series with a limit, but not all that it continues."""
    limited = limits.of_lines(db, settings.limit)
    joined = [line for line in series.lines(db, limited) if line.earlier]
    districts = sorted({line.district for line in joined if line.district})
    audiences = {f"accounts of {each!r}": Share((each,)) for each in districts}
    for who, share in ({"the public": Share()} | audiences).items() if joined else ():
        shown = restricted.series_ids(Restricted(db, share)) or set()
        if cut := [line for line in joined if line.id in shown and line.part_ids() - shown]:
            more = f" and {len(cut) - 1:,} more" * (len(cut) > 1)
            yield (
                f"For {who}, the exceedances of series {cut[0].series!r} of {cut[0].node}{more} "
                "leave out an earlier series that they may not see."
            )


def _advisories(db: Database, settings: ServerConfig | None) -> Iterator[str]:
    """Against the fleet's default pair, and against whatever is in use."""
    used = {use[:2] for use in inventory.uses(db, {}, tls=False)}
    if settings:
        used |= {
            (name, settings.backends.get(name, "")) for name in (settings.kem, settings.signature)
        }
    found = (crypto.advisories(name, backend or None) for name, backend in sorted(used))
    return iter(dict.fromkeys(text for texts in found for text in texts))
