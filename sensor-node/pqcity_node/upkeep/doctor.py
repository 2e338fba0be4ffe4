"""Tests all that a node depends on, and says how to mend what fails.

It is safe beside a running node: it then leaves the broker to the node, and asks it instead.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.limits import PROTOCOL
from pqcity_core.protocol.records import Status
from pqcity_core.protocol.sync import Terms
from pqcity_crypto import compiled

from ..inputs.types import Input
from ..outbox import Summary, check_writable
from ..readings.clock import CLOCK_IS_SET
from ..settings import config, saved
from ..settings.config import NodeConfig
from ..settings.merge import InForce, as_saved
from ..uplink.addresses import uses_broker
from ..uplink.credentials import LOCK, Credentials, Membership
from ..uplink.pair import choose_pair, disallowed_keys_note
from ..uplink.probe import NoAnswer, Probe, is_account_refused
from ..uplink.session import OLD_SERVER, REVOKED
from . import health, install, status, try_source
from .status import Report

LOW_DISK_BYTES = 100_000_000
FAULTS = (PqcityError, crypto.CryptoError, OSError)


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def examine(folder: Path, role: str, check_more: Callable[[], object]) -> Iterator[Finding]:
    """`check_more` raises if the role's own settings are wrong."""
    settings = None
    try:
        settings = config.load_runnable(folder)
        check_more()
        yield Finding("ok", "config", f"the settings in {folder} are valid")
    except FAULTS as error:
        yield Finding("FAIL", "config", str(error))
    if settings:
        with suppress(*FAULTS):  # the check of the identity names it
            in_force = as_saved(folder, settings)
            settings = in_force.config
            yield from _settings(folder, in_force)
    in_use, text = compiled.finding()
    yield Finding("ok" if in_use else "warn", "core", text)
    yield from _machine(health.status(folder if folder.exists() else Path("/"), Summary(), 0))
    if settings:
        yield from _sources(folder, role, settings.source)
    if settings and not settings.source and role == "node":
        mend = f"Add a [[source]] to {config.FILE}, or a [[node.source]] to server.toml."
        yield Finding("warn", "source", f"There is none. {mend}")
    try:
        credentials = Credentials(folder)
    except FAULTS as error:
        yield Finding("FAIL", "identity", str(error))
        return
    if not settings:
        return
    identity = credentials.identity.public.algorithm
    if warning := disallowed_keys_note(settings, credentials.membership, identity):
        yield Finding("warn", "identity", warning)
    report = None
    try:
        report = status.report(folder)
        yield from _node(report, role)
        check_writable(folder)
    except (PqcityError, OSError, sqlite3.DatabaseError) as error:
        yield Finding("FAIL", "outbox", str(error))
    yield from _uplink(credentials, settings, report if report and report.running else None)


def _sources(folder: Path, role: str, sources: Sequence[Input]) -> Iterator[Finding]:
    if lacking := install.not_granted(role, folder, sources):
        yield Finding("FAIL", "source", lacking)
    for source in sources:
        result = try_source.check(role, folder, source)
        yield Finding("ok" if result.worked else "FAIL", "source", " ".join(result.notes))


def _settings(folder: Path, in_force: InForce) -> Iterator[Finding]:
    for setting in in_force.describe(folder):
        yield Finding("ok", "setting", status.setting_line(setting))
    if in_force.refusal:
        yield Finding("warn", "setting", f"The server's settings are refused. {in_force.refusal}")


def _algorithms(settings: NodeConfig, known: Membership) -> Iterator[Finding]:
    kem, signature, below_floor = choose_pair(settings, known)
    if below_floor:
        mend = f"The node uses {kem} and {signature}. Change the default, or `allow`."
        yield Finding("warn", "pair", f"{below_floor} {mend}")
    for name in (kem, signature, settings.cipher):
        for advisory in crypto.advisories(name, settings.backends.get(name)):
            yield Finding("warn", "backend", advisory)


def _machine(now: Status) -> Iterator[Finding]:
    date, mend = status.date(now.clock or 0), "Run `timedatectl set-ntp true`; allow UDP port 123."
    if (now.clock or 0) < CLOCK_IS_SET:
        yield Finding("FAIL", "clock", f"It says {date}, so HTTPS sources will fail. {mend}")
    elif now.clock_synced is False:
        yield Finding("warn", "clock", f"It says {date}, and is not synchronised. {mend}")
    else:
        yield Finding("ok", "clock", date)
    if (now.disk_free or 0) < LOW_DISK_BYTES:
        yield Finding("warn", "disk", "It is nearly full, which will stop capture. Make room.")
    if (now.throttled or 0) & health.UNDER_VOLTAGE:
        yield Finding("warn", "power", "The voltage drops. Use a stronger supply or cable.")
    elif now.throttled:
        yield Finding("warn", "heat", "The processor is throttled. Give it shade or a heat sink.")


def _node(report: Report, role: str) -> Iterator[Finding]:
    beat = report.heartbeat
    if report.running:
        yield Finding("ok", role, f"{report.node} is running, with {beat.backlog:,} to send")
        for source, error in beat.source_errors.items():
            yield Finding("warn", role, f"It reports: {source}: {error}")
    else:
        start = f"`pqcity {role} run`, or `systemctl start pqcity-{role}` if it is installed"
        yield Finding("warn", role, f"{report.node} is not running. Use {start}.")
    if beat.quarantined:
        mend = f"The log says why; once that is mended, run `pqcity {role} retry`."
        yield Finding("warn", "outbox", f"{beat.quarantined:,} readings are quarantined. {mend}")
    for source, tally in report.unusable.items():
        yield Finding("warn", "source", f"Unusable: {status.unusable_line(source, tally)}")
    if (lost := beat.lost - sum(tally.count for tally in report.unusable.values())) > 0:
        mend = "If the outbox fills up, raise outbox.max_mb."
        mend = f"The latest cause: {beat.loss}" if beat.loss else mend
        yield Finding("warn", "outbox", f"{lost:,} readings have been lost. {mend}")


def _uplink(
    credentials: Credentials, settings: NodeConfig, live: Report | None
) -> Iterator[Finding]:
    known, probe, problem = credentials.membership, None, ""
    over_mqtt = uses_broker(known.address, settings)
    with ExitStack() as stack:
        if not over_mqtt:
            transport = "CoAP" if settings.transport == "coap" else "HTTP"
            yield Finding("ok", "broker", f"none is needed, as the transport is {transport}")
        elif live:
            problem = live.link_problem or ""
            yield _broker(problem)
        elif lock := files.lock(credentials.folder / LOCK):
            stack.enter_context(lock)
            try:
                probe = stack.enter_context(closing(Probe(credentials, settings)))
                yield _broker(problem := probe.connect())
            except PqcityError as error:
                yield Finding("FAIL", "broker", str(error))
        else:
            yield Finding("warn", "broker", "Not tested, as another process holds the node's lock.")
        if problem or not probe:
            direct = structs.replace(settings, transport="http") if over_mqtt else settings
            probe = stack.enter_context(closing(Probe(credentials, direct)))
        try:
            terms = probe.terms()
            known = structs.replace(
                known, default_kem=terms.default_kem, default_signature=terms.default_signature
            )
            yield _sync(terms, settings, known)
            held = saved.load(saved.settings_path(credentials.folder, known.invite))
            if terms.settings not in (held.version, b""):
                when = "The node takes them at its next exchange."
                yield Finding("warn", "setting", f"The server has new settings. {when}")
        except NoAnswer as error:
            yield _no_answer(error, live if over_mqtt and not problem else None)
        except PqcityError as error:
            yield Finding("FAIL", "sync", str(error))
    yield from _algorithms(settings, known)


def _broker(problem: str) -> Finding:
    if not problem:
        return Finding("ok", "broker", "connected, and the account works")
    if is_account_refused(problem):
        mend = "Unless the sync below says why, check [broker] in node.toml and the server's log."
    elif "certificate" in problem:
        mend = "If the server's keys/broker.crt was changed on purpose, enrol again."
    else:
        mend = 'Check that the server runs and that port is open, or set transport = "http".'
    return Finding("FAIL", "broker", f"{problem}. {mend}")


def _sync(terms: Terms, settings: NodeConfig, known: Membership) -> Finding:
    if terms.protocol < PROTOCOL:
        return Finding("FAIL", "sync", OLD_SERVER)
    if terms.refusal == Reason.REVOKED:
        return Finding("FAIL", "sync", REVOKED)
    pair = choose_pair(settings, known)[:2]
    if refused := " or ".join(name for name in pair if name not in terms.accepts):
        mend = "Choose another in node.toml, or name it under `allow` in server.toml."
        return Finding("FAIL", "sync", f"The server does not accept {refused}. {mend}")
    return Finding("ok", "sync", f"the server proved itself, and accepts {' and '.join(pair)}")


def _no_answer(error: NoAnswer, live: Report | None) -> Finding:
    """A firewall may admit MQTT alone, and then only the running node can tell."""
    age = live.answer_age if live and not live.refusal else None
    if live and age is not None and age < 1.5 * (live.heartbeat.interval or 0):
        last = f"The node had an answer through the broker {status.span(age)} ago"
        return Finding("warn", "sync", f"{error}. {last}; if that keeps growing, check the server.")
    mend = "Check the network, and that `pqcity server run` is running there."
    return Finding("FAIL", "sync", f"{error}. {mend}")
