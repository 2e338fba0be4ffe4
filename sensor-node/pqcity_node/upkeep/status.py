"""What a node shows of itself locally: the heartbeat's figures, and the state of its link."""

import sqlite3
import time
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from msgspec import Struct, json, structs, to_builtins

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Status

from ..inputs.base.tally import CURSOR_PREFIX, Tally
from ..outbox import Outbox, summarise
from ..outbox.file import cursors_under
from ..settings import config
from ..settings.merge import Setting, as_saved
from ..settings.reloading import Reloader
from ..uplink.addresses import awaited
from ..uplink.credentials import LOCK, Credentials, Membership
from ..uplink.link import Link
from ..uplink.sender import Sender
from ..uplink.session import REVOKED
from . import control, health
from .versions.updates import Updates, layout_of


class Report(Struct):
    node: str
    server: str
    last_receipt: float | None
    heartbeat: Status
    unusable: dict[str, Tally] = {}  # by source
    running: bool = False
    settings: list[Setting] = []
    settings_refusal: str | None = None  # why the server's latest are not in force
    refusal: str | None = None  # the server's, of this node
    updates: str | None = None
    moving_to: str | None = None  # announced, and not yet in use
    # The rest is known only while it runs.
    kem: str | None = None
    signature: str | None = None
    link_problem: str | None = None
    answer_age: float | None = None  # seconds since the server last proved itself

    def flat(self) -> dict[str, object]:
        fields = structs.asdict(self) | structs.asdict(self.heartbeat)
        del fields["heartbeat"]
        settings = [setting._asdict() for setting in self.settings]
        return fields | {"unusable": to_builtins(self.unusable), "settings": settings}


def report(folder: Path) -> Report:
    return structs.replace(_report(folder), updates=Updates(folder, layout_of(folder)).describe())


def _report(folder: Path) -> Report:
    known = Credentials(folder).membership
    if live := control.ask(folder, control.STATUS):
        return structs.replace(json.decode(live, type=Report), unusable=_unusable(folder))
    in_force = as_saved(folder, config.load(folder))
    settings = in_force.config
    try:
        figures, unusable = summarise(folder), _unusable(folder)
    except sqlite3.DatabaseError as error:
        raise PqcityError(
            f"The outbox in {folder} cannot be read ({error}). Start the node: it sets a damaged "
            "outbox aside and rescues what it can."
        ) from None
    heartbeat = health.status(folder, figures, settings.heartbeat_interval)
    server = settings.server or known.url
    stopped = Report(known.node, server, figures.last_receipt, heartbeat, unusable)
    stopped.settings, stopped.settings_refusal = in_force.describe(folder), in_force.refusal
    stopped.refusal = REVOKED if known.revoked else None
    stopped.moving_to = _moving_to(known)
    return stopped


def retry(folder: Path) -> int:
    """Queues the batches that the server rejected, and counts their readings."""
    Credentials(folder)
    if live := control.ask(folder, control.RETRY):
        return int(live)
    if not (lock := files.lock(folder / LOCK)):
        raise PqcityError(f"A node is running in {folder}. Stop it first.")
    with lock:
        outbox = Outbox(folder, config.load(folder))
        try:
            return _release(outbox)
        finally:
            outbox.close()


class RunningNode(Protocol):
    outbox: Outbox
    sender: Sender
    settings: Reloader

    @property
    def link(self) -> Link: ...


def answer(folder: Path, service: RunningNode, request: bytes) -> bytes:
    """The running node's side of `report` and `retry`."""
    if request == control.RETRY:
        return b"%d" % _release(service.outbox)
    known, sender = Credentials(folder).membership, service.sender
    figures = service.outbox.summary()
    figures = figures._replace(bytes_sent=figures.bytes_sent + sender.unnoted_bytes)
    heartbeat = health.status(folder, figures, sender.config.heartbeat_interval)
    live = Report(known.node, sender.config.server or known.url, figures.last_receipt, heartbeat)
    live.running, in_force = True, service.settings.in_force
    live.settings, live.settings_refusal = in_force.describe(folder), in_force.refusal
    live.refusal = sender.session.refusal or (REVOKED if known.revoked else None)
    live.moving_to = _moving_to(known)
    live.link_problem = service.link.problem or None
    live.answer_age = sender.answered and round(time.monotonic() - sender.answered, 1)
    if suite := sender.session.suite:
        live.kem, live.signature = suite.kem.algorithm, suite.signer.public.algorithm
    return json.encode(live)


def lines(report: Report) -> list[str]:
    beat = report.heartbeat
    link = report.refusal or report.link_problem
    if not link and report.running:
        age = report.answer_age
        link = "no answer yet" if age is None else f"last answer {span(age)} ago"
    synced = {True: ", synchronised", False: ", not synchronised", None: ""}[beat.clock_synced]
    waited = f", the oldest from {span(beat.backlog_age)} ago" if beat.backlog_age else ""
    rows = [
        ("node", f"{report.node}, {'running' if report.running else 'not running'}"),
        ("server", report.server),
        ("moving to", report.moving_to),
        ("link", link),
        ("pair", report.kem and f"{report.kem} and {report.signature}"),
        *(("setting", setting_line(setting)) for setting in report.settings),
        (
            "refused",
            report.settings_refusal and f"the server's settings. {report.settings_refusal}",
        ),
        ("backlog", f"{beat.backlog:,} readings{waited}"),
        ("last receipt", date(report.last_receipt) if report.last_receipt else "never"),
        ("quarantined", f"{beat.quarantined:,}"),
        ("lost", f"{beat.lost:,}"),
        ("last loss", beat.loss),
        *(("unusable", unusable_line(*pair)) for pair in report.unusable.items()),
        *(("error", f"{source}: {error}") for source, error in beat.source_errors.items()),
        ("sent", f"{beat.bytes_sent / 1e6:,.2f} MB"),
        ("disk free", f"{(beat.disk_free or 0) / 1e6:,.0f} MB"),
        ("temperature", None if beat.temperature is None else f"{beat.temperature:.1f} °C"),
        ("throttled", None if beat.throttled is None else f"{beat.throttled:#x}"),
        ("clock", date(beat.clock or 0) + synced),
        ("version", beat.version),
        ("updates", report.updates),
    ]
    return [f"{label:<13}{plain(value)}" for label, value in rows if value]


def setting_line(setting: Setting) -> str:
    value = f"{setting.value:.10g}" if isinstance(setting.value, float) else setting.value
    return f"{setting.key} = {value}, from {setting.origin}"


def unusable_line(source: str, tally: Tally) -> str:
    return f"{tally.count:,} from {source}; the latest, at {date(tally.time)}: {tally.latest()}"


def plain(text: str) -> str:
    """A source's errors may quote untrusted text, whose control codes must not reach a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(seconds))


def span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def _moving_to(known: Membership) -> str | None:
    return address.url if (address := awaited(known)) else None


def _unusable(folder: Path) -> dict[str, Tally]:
    saved = cursors_under(folder, CURSOR_PREFIX)
    return {source: json.decode(data, type=Tally) for source, data in saved.items()}


def _release(outbox: Outbox) -> int:
    before = outbox.summary().quarantined
    outbox.release()
    return before - outbox.summary().quarantined
