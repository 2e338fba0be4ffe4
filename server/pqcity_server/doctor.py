"""What `server doctor` tests on this machine. `query.checks` has what it asks of the store.

It is safe beside a server that is running or starting.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.hashes import SHA256

import pqcity_crypto as crypto
from pqcity_broker import apparmor, mosquitto
from pqcity_core.errors import PqcityError
from pqcity_core.machine import local_address
from pqcity_crypto import compiled

from . import config
from .config import ServerConfig, accounts
from .control import moves, registry, roots
from .control.authority import SYSTEM_CLOCKS, Authority
from .control.clock import Clock
from .control.kem import key_path
from .control.ledger import Ledger
from .listen import certificate
from .listen.broker import choose_broker
from .publish import base_map
from .publish.web import access, built
from .query import checks, server
from .query.checks import Finding
from .query.watch.server import SET_CLOCK
from .recovery.upgrade import PLAUSIBLE_TIME, upgrade
from .store import open_store

FAULTS = (PqcityError, crypto.CryptoError, OSError)
RENEW_SECONDS = 14 * 86400


def examine(folder: Path) -> Iterator[Finding]:
    """A part that cannot be tested fails, and the others are still tested."""
    try:
        found = config.read(folder)
        settings: ServerConfig | None = found.settings
        if found.mistake:
            yield Finding("FAIL", "settings", found.mistake)
        else:
            yield Finding("ok", "settings", f"{folder / config.FILE} is valid")
    except FAULTS as error:
        settings = None
        yield Finding("FAIL", "settings", str(error))
        if not config.holds_server(folder):
            return
    in_use, text = compiled.finding()
    yield Finding("ok" if in_use else "warn", "core", text)
    if missing := built.absence():
        yield Finding("warn", "pages", missing)
    if settings and (path := settings.map.path(folder)):
        try:
            yield Finding("ok", "map", f"{path} is {base_map.load(path).summary}")
        except base_map.BadMap as error:
            yield Finding("warn", "map", str(error))
    running = registry.is_running(folder)
    for subject, findings in (
        ("server", _server(folder, running)),
        ("ports", _ports(folder, running)),
        ("web", _web(folder)),
        ("broker", _broker(folder, running)),
        ("database", _store(folder, settings)),
        ("keys", _keys(folder)),
        ("algorithms", _algorithms(folder, running)),
    ):
        try:
            yield from findings
        except FAULTS as error:
            yield Finding("FAIL", subject, str(error))


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((local_address(host), port), server.ANSWER_SECONDS).close()
    except OSError:
        return False
    return True


def _server(folder: Path, running: bool) -> Iterator[Finding]:
    if not running:
        start = "`pqcity server run`, or `systemctl start pqcity-server` if it is installed"
        yield Finding("FAIL", "server", f"It is not running. Use {start}.")
        return
    settings = config.load(folder)
    if fault := server.ingest_fault(settings.listen, settings.http_port):
        mend = "Unless a line below says more, its log does."
        yield Finding("FAIL", "server", f"It is running, but not ingesting: {fault}. {mend}")
    else:
        yield Finding("ok", "server", "running and ingesting")


def _ports(folder: Path, running: bool) -> Iterator[Finding]:
    settings = config.load(folder)
    yield _port("ports", "http_port", settings.listen, settings.http_port, running)
    yield _port("ports", "web_port", settings.web.listen, settings.web_port, running)


def _web(folder: Path) -> Iterator[Finding]:
    settings, users = config.load(folder), accounts.load(folder)
    web = settings.web
    if access.needs_login(settings, users) and not (web.password or users.by_name):
        yield Finding("warn", "web", "Nobody can log in. Run `pqcity server user add NAME`.")
    path, key = certificate.paths(folder, settings)
    if not (web.speaks_tls and (web.certificate or path.exists())):
        return
    certificate.load(path, key)
    found = certificate.read(path)
    left = found.not_valid_after_utc.timestamp() - time.time()
    if left < RENEW_SECONDS:
        text = f"{path} is valid until {found.not_valid_after_utc:%Y-%m-%d}. Renew it."
        yield Finding("warn" if left > 0 else "FAIL", "web", text)
    else:
        fingerprint = found.fingerprint(SHA256()).hex(":").upper()
        yield Finding("ok", "web", f"TLS with {path}, whose SHA-256 is {fingerprint}")


def _port(subject: str, key: str, host: str, port: int, running: bool) -> Finding:
    """It connects, since binding the port could fail a server that is starting."""
    if _answers(host, port) == running:
        return Finding(
            "ok", subject, f"{key} {port} on {host} {'answers' if running else 'is free'}"
        )
    if running:
        mend = "Restart the server if that setting has changed; otherwise its log says why."
        return Finding("FAIL", subject, f"Nothing answers on {key} {port}. {mend}")
    return Finding("FAIL", subject, f"Another program has port {port}. Stop it, or change `{key}`.")


def _broker(folder: Path, running: bool) -> Iterator[Finding]:
    settings = config.load(folder)
    broker = choose_broker(folder, settings, lambda _: "")
    if not broker and settings.broker.enabled:
        text = f"No Mosquitto was found, so nodes use HTTP. {mosquitto.HOW_TO_INSTALL}"
        yield Finding("warn", "broker", text)
    elif not broker:
        yield Finding("ok", "broker", "none is wanted, so nodes use HTTP")
    elif broker.own:
        keys = folder.resolve() / "keys"
        tls = [keys / "broker.crt", keys / "broker.key"] if broker.ours.certificate else []
        if obstacle := apparmor.obstacle(broker.own.program, folder.resolve() / "broker", tls):
            yield Finding("FAIL", "broker", obstacle)
        yield _port("broker", "mqtt_port", settings.listen, settings.mqtt_port, running)
    elif _answers(broker.ours.host, broker.ours.port):
        yield Finding("ok", "broker", f"{broker.ours.host}:{broker.ours.port} answers")
    else:
        mend = "Start that broker, or mend [broker] in server.toml."
        yield Finding("FAIL", "broker", f"{broker.ours.host}:{broker.ours.port} is closed. {mend}")


def _store(folder: Path, settings: ServerConfig | None) -> Iterator[Finding]:
    upgrade(folder)
    if is_implausible := (now := time.time()) < PLAUSIBLE_TIME:
        yield Finding("FAIL", "clock", f"It says {time.ctime(now)}. {SET_CLOCK}")
    with open_store(folder, read_only=True) as db:
        found = checks.examine(db, folder, settings, now)
        yield from (each for each in found if not (is_implausible and each.subject == "clock"))


def _algorithms(folder: Path, running: bool) -> Iterator[Finding]:
    """A running server has them among its troubles. Other checks name a file that is damaged."""
    with suppress(*FAULTS):
        for text in () if running else moves.shortfalls(Authority(folder)):
            yield Finding("warn", "algorithms", text)


def _keys(folder: Path) -> Iterator[Finding]:
    current, ledger = roots.Roots(folder).current, Ledger(folder)
    Clock(folder, SYSTEM_CLOCKS)
    kem_keys = [key_path(folder, id) for id in ledger.kem_keys]
    secrets = [*(folder / "keys").glob("*.key"), roots.lineage_path(folder), ledger.path, *kem_keys]
    secrets.append(folder / accounts.FILE)
    owner = (folder / "keys").stat().st_uid
    problems = [
        f"{path} is missing. Nodes that used it take a new key; servers must share keys/."
        for path in kem_keys
        if not path.exists()
    ]
    for path in filter(Path.exists, secrets):
        if path.stat().st_mode & 0o007:
            problems.append(f"Any user can open {path}. Run `chmod 600 {path}`.")
        if path.stat().st_uid != owner:
            problems.append(f"{path} is another user's. Run `chown {owner} {path}`.")
    yield from (Finding("warn", "keys", text) for text in problems)
    if not problems:
        yield Finding("ok", "keys", f"the root is {current.key.fingerprint.hex()}")
    request = roots.next_root_request(folder)
    elsewhere = "it is not on this machine; make sure that you have it, since no backup does"
    yield Finding("warn" if request else "ok", "next root", request or elsewhere)
