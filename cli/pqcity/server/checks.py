"""What `server doctor` tests. It is safe beside a server that is running or starting."""

import http.client
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

import pqcity_crypto as crypto
from pqcity_broker import apparmor, mosquitto
from pqcity_core.errors import PqcityError
from pqcity_core.machine import local_address
from pqcity_server import config
from pqcity_server.config import ServerConfig
from pqcity_server.control import registry, roots
from pqcity_server.control.authority import SYSTEM_CLOCKS
from pqcity_server.control.clock import Clock
from pqcity_server.control.kem import key_path
from pqcity_server.control.ledger import Ledger
from pqcity_server.listen import mqtt
from pqcity_server.publish import idle_sections, node_health, server_health
from pqcity_server.publish.words import count, size, span
from pqcity_server.query import inventory
from pqcity_server.recovery.upgrade import PLAUSIBLE_TIME, upgrade
from pqcity_server.store import Database, open_store

SECONDS = 5
FAULTS = (PqcityError, crypto.CryptoError, OSError)
_SET_CLOCK = "Run `timedatectl set-ntp true`, and allow UDP port 123."
_BACK_UP = "Run `pqcity server backup FILE`; `pqcity server install` does so every day."
_REMEDIES = {  # by the kind of the server's trouble
    "disk": "Make room, or set `retention_days`.",
    "backup": _BACK_UP,
    "old-backup": _BACK_UP,
    "audit": "Run `pqcity server audit` for the whole list.",
    "clock": _SET_CLOCK,
}


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def examine(folder: Path) -> Iterator[Finding]:
    """A part that cannot be tested fails, and the others are still tested."""
    try:
        settings: ServerConfig | None = config.read(folder).settings
        yield Finding("ok", "settings", f"{folder / config.FILE} is valid")
    except FAULTS as error:
        settings = None
        yield Finding("FAIL", "settings", str(error))
        if not config.holds_server(folder):
            return
    running = registry.is_running(folder)
    for subject, findings in (
        ("server", _server(folder, running)),
        ("ports", _ports(folder, running)),
        ("broker", _broker(folder, running)),
        ("database", _store(folder, settings)),
        ("keys", _keys(folder)),
    ):
        try:
            yield from findings
        except FAULTS as error:
            yield Finding("FAIL", subject, str(error))


def is_ingesting(folder: Path) -> bool:
    """Asks the server on this host."""
    settings = config.load(folder)
    host = local_address(settings.listen)
    try:
        with closing(http.client.HTTPConnection(host, settings.http_port, SECONDS)) as link:
            link.request("GET", "/healthz")
            return link.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((local_address(host), port), SECONDS).close()
    except OSError:
        return False
    return True


def _server(folder: Path, running: bool) -> Iterator[Finding]:
    if not running:
        start = "`pqcity server run`, or `systemctl start pqcity-server` if it is installed"
        yield Finding("FAIL", "server", f"It is not running. Use {start}.")
    elif is_ingesting(folder):
        yield Finding("ok", "server", "running and ingesting")
    else:
        mend = "Unless a line below says why, its log does."
        yield Finding("FAIL", "server", f"It is running, but not ingesting. {mend}")


def _ports(folder: Path, running: bool) -> Iterator[Finding]:
    settings = config.load(folder)
    yield _port("ports", "http_port", settings.listen, settings.http_port, running)
    yield _port("ports", "web_port", settings.web.listen, settings.web_port, running)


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
    broker = mqtt.choose(folder, settings, lambda _: "")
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
    with open_store(folder, read_only=True) as db:
        now = time.time()
        own = server_health.survey(db, folder, now)
        held = f"{size(own.disk.store)} in {db.dialect.name}, and {size(own.disk.free)} free"
        yield Finding("ok", "database", held)
        for kind, cause, _ in own.troubles:
            if kind != "settings" or settings:
                text = f"{cause} {_REMEDIES.get(kind, '')}".strip()
                subject = kind.removeprefix("old-").partition(" ")[0]
                yield Finding("FAIL" if kind in ("audit", "settings") else "warn", subject, text)
        kinds = {each.kind for each in own.troubles}
        if now < PLAUSIBLE_TIME:
            yield Finding("FAIL", "clock", f"It says {time.ctime(now)}. {_SET_CLOCK}")
        elif "clock" not in kinds:
            yield _clock(db, now)
        if not own.last_backup and "backup" not in kinds:
            yield Finding("warn", "backup", f"There is none yet. {_BACK_UP}")
        elif own.last_backup and not kinds & {"backup", "old-backup"}:
            yield Finding("ok", "backup", f"the last one is {span(now - own.last_backup)} old")
        for text in idle_sections.find(db, settings) if settings else ():
            yield Finding("warn", "settings", text)
        yield from (Finding("warn", "algorithms", text) for text in _advisories(db, settings))
        if troubled := sum(bool(node.cause) for node in node_health.survey(db, now)):
            text = f"{count(troubled, 'node')} in trouble. See `pqcity server nodes --trouble`."
            yield Finding("warn", "nodes", text)


def _clock(db: Database, now: float) -> Finding:
    """When most nodes disagree with the server, it is the server that is wrong."""
    query = "SELECT count(*), count(clock_since) FROM heartbeat WHERE clock_synced = 1 AND time > ?"
    synced, wrong = db.rows(query, now - node_health.DAY)[0]
    if wrong > max(1, synced / 2):
        return Finding("warn", "clock", f"{wrong:,} synchronised nodes disagree. {_SET_CLOCK}")
    return Finding("ok", "clock", time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(now)))


def _advisories(db: Database, settings: ServerConfig | None) -> Iterator[str]:
    """Against the fleet's default pair, and against whatever is in use."""
    used = {use[:2] for use in inventory.uses(db, {}, tls=False)}
    if settings:
        used |= {
            (name, settings.backends.get(name, "")) for name in (settings.kem, settings.signature)
        }
    found = (crypto.advisories(name, backend or None) for name, backend in sorted(used))
    return iter(dict.fromkeys(text for texts in found for text in texts))


def _keys(folder: Path) -> Iterator[Finding]:
    current, fleet = roots.Roots(folder).current, Ledger(folder)
    Clock(folder, SYSTEM_CLOCKS)
    kem_keys = [key_path(folder, id) for id in fleet.kem_keys]
    secrets = [*(folder / "keys").glob("*.key"), roots.lineage_path(folder), fleet.path, *kem_keys]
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
    yield Finding("warn" if request else "ok", "next root", request or "it has left this machine")
