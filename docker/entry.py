"""The Compose stack's one-off jobs. compose.yaml gives their settings."""

import re
import secrets
import shutil
import sys
from os import environ
from pathlib import Path
from tempfile import NamedTemporaryFile

import psycopg
import tomlkit
from psycopg import sql

from pqcity_broker import mosquitto, tls
from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.disk.config import decode, load, parse, quote
from pqcity_core.errors import PqcityError
from pqcity_core.transport.http import HttpClient
from pqcity_node.settings import config as node_config
from pqcity_node.upkeep.enrol import enrol
from pqcity_node.uplink.credentials import membership_path
from pqcity_server import config
from pqcity_server.config import failed_save
from pqcity_server.control import next_root, registry, roots
from pqcity_server.publish.grafana import provision
from pqcity_server.recovery.restore import restore as bring_back
from pqcity_server.recovery.settings import SQLITE
from pqcity_server.recovery.to_postgres import migrate as move

ROOT = Path(environ["ROOT"])
SERVER, BROKER, PASSWORDS = ROOT / "server", ROOT / "broker", ROOT / "passwords"
PROVISIONING = ROOT / "provisioning"
OWNER = "pqcity"  # the server's role in PostgreSQL, and its database
DEMO = {"demo-1": ("EWR", "X-Wing", "ML-DSA-65"), "demo-2": ("LGA", "ML-KEM-768", "Falcon-512")}


def setup() -> None:
    # Grafana expands this form in its own settings, which have no escape for it.
    if re.search(r"\$\{[^}]+\}", environ["PQCITY_GRAFANA_PASSWORD"]):
        raise PqcityError(
            "Grafana would replace the ${...} in PQCITY_GRAFANA_PASSWORD with a variable's value. "
            "Choose another password in docker/.env."
        )
    new, postgres = not config.holds_server(SERVER), (PASSWORDS / "postgres").exists()
    url = _prepare_postgres() if postgres else None
    database = url if new else _database()
    if url and not database:
        print("The store stays on SQLite. docs/operations.md shows how to move it.")
    password = _password(BROKER / "password", 0o600)
    text, settings = _server_toml(database, password)
    next_root.make_place(SERVER)  # which is a volume
    if new:
        registry.init(SERVER, settings)
    roots.move_next_out(SERVER)
    if next_root.copies(SERVER, roots.load_chain(SERVER)[-1].successor):
        print("Take the next root off this machine, as docs/operations.md shows.")
    config.save(SERVER, text)

    # Nodes pin the certificate, so the original is among the keys that a backup holds.
    originals = tls.certificate(SERVER / "keys")
    for original in originals:
        files.write(BROKER / original.name, original.read_bytes())
    certificate, key = (BROKER / original.name for original in originals)
    plugin, port = Path(environ["MOSQUITTO_PLUGIN"]), settings.mqtt_port
    text = mosquitto.configuration(
        BROKER, plugin, settings.listen, port, (certificate, key)
    ).encode()
    files.write(BROKER / "mosquitto.conf", text)
    mosquitto.write_admin(BROKER, password)
    # The health check logs in over TLS. The certificate is pinned, and names no host.
    options = ["-h 127.0.0.1", f"-p {port}", f"--cafile {certificate}", "--insecure"]
    options += [f"-u {mosquitto.ADMIN}", f"-P {password}", f"-t {mosquitto.CONTROL}/response"]
    files.write(BROKER / "mosquitto_sub", "\n".join([*options, ""]).encode())

    reader = PROVISIONING / "postgres-password"
    if url:
        files.write(reader, (PASSWORDS / provision.READER).read_bytes(), 0o644)
    provision.write(SERVER, PROVISIONING, password_file=reader)


def migrate() -> None:
    if not (PASSWORDS / "postgres").exists():
        raise PqcityError("Add postgres to COMPOSE_PROFILES in docker/.env first.")
    print(f"The store is on PostgreSQL. The old file is {move(SERVER, _prepare_postgres())}.")
    setup()


def restore() -> None:
    """From standard input, since a file of the operator's is closed to the container's user."""
    database = _prepare_postgres() if (PASSWORDS / "postgres").exists() else SQLITE
    next_root.make_place(SERVER)
    with NamedTemporaryFile(dir=SERVER) as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        file.flush()
        restored = bring_back(SERVER, Path(file.name), database)
    print(f"Restored. Nodes that may send: {restored.active}.")
    setup()


def passwords() -> None:
    """Readable by PostgreSQL's user. Only it and the set-up mount their volume."""
    for role in (OWNER, provision.READER, "postgres"):
        _password(PASSWORDS / role, 0o644)


def demo() -> None:
    """Enrols the nodes, which reach the server and the broker by their names inside the stack."""
    url, broker = environ["SERVER_URL"], config.load(SERVER).broker
    for name, (station, kem, signature) in DEMO.items():
        folder = ROOT / "demo" / name
        if not membership_path(folder).exists():
            (token,) = registry.invite(SERVER, [name], replace=True, url=url)
            enrol(folder, token, HttpClient(url).exchange)
        feed = f"{environ['FEED_URL']}/{station}/v1.1"
        text = _toml(server=url, kem=kem, signature=signature, heartbeat_interval=30)
        text += "[broker]\n" + _toml(host=broker.host, port=broker.port)
        text += "[[source]]\n" + _toml(url=feed, name="replay", interval=2)
        files.write(folder / node_config.FILE, text.encode())


def _database() -> str | None:
    """Of the file that the last set-up wrote, whose other settings this release may refuse."""
    if (SERVER / config.LAST_GOOD).exists():
        return config.load(SERVER).database
    return load(SERVER / config.FILE, dict).get("database")


def _password(path: Path, mode: int) -> str:
    if not path.exists():
        files.write(path, secrets.token_hex(24).encode(), mode)
    return path.read_text()


def _toml(**values: str | int | None) -> str:
    given = {key: value for key, value in values.items() if value is not None}
    return "".join(f"{k} = {quote(v) if isinstance(v, str) else v}\n" for k, v in given.items())


def _server_toml(database: str | None, broker_password: str) -> tuple[bytes, config.ServerConfig]:
    """The operator's file between ours, checked before it replaces anything."""
    theirs, host, listen = ROOT / config.FILE, environ["PQCITY_HOST"].strip(), environ["LISTEN"]
    ports = {f"{n}_port": int(environ[f"PQCITY_{n.upper()}_PORT"]) for n in ("http", "mqtt", "web")}
    broker = _toml(
        host=environ["MOSQUITTO_HOST"],
        port=ports["mqtt_port"],
        username=mosquitto.ADMIN,
        password=broker_password,
        certificate="keys/broker.crt",
        public_host=host,
    )
    web = {
        "listen": listen,
        "password": environ["PQCITY_WEB_PASSWORD"],
        "published_on_loopback": machine.is_loopback(environ["PQCITY_WEB_ADDRESS"].strip("[]")),
    }
    own = theirs.read_bytes()
    earlier = config.in_force(SERVER).data if (SERVER / config.LAST_GOOD).exists() else b""
    if damage := failed_save.damage(own, earlier):
        raise PqcityError(f"docker/server.toml {damage} The settings stay as they were.")
    parse(own, config.ServerConfig, theirs)  # alone first, so that a mistake's line is its own
    text = "# Written at each start from docker/.env and docker/server.toml. Edit those.\n"
    text += _toml(host=host, listen=listen, database=database, **ports)
    document = tomlkit.parse(decode(own))
    further = document.pop("web").unwrap() if "web" in document else {}
    if taken := sorted(web.keys() & further.keys()):
        raise PqcityError(f"docker/.env sets `{taken[0]}` of [web]. Take it out of server.toml.")
    text += f"{document.as_string()}\n[broker]\n{broker}{tomlkit.dumps({'web': web | further})}"
    try:
        return text.encode(), parse(text.encode(), config.ServerConfig, SERVER / config.FILE)
    except PqcityError as error:
        raise PqcityError(
            f"Check docker/.env, and that docker/server.toml sets nothing that it does. {error}"
        ) from None


def _prepare_postgres() -> str:
    """Makes a database that the server owns and Grafana can only read. Returns the server's URL."""

    def url(role: str, database: str) -> str:
        password = (PASSWORDS / role).read_text()
        return f"postgresql://{role}:{password}@{environ['POSTGRES_ADDRESS']}/{database}"

    try:
        with psycopg.connect(url("postgres", "postgres"), autocommit=True) as db:
            for role in (OWNER, provision.READER):
                if not db.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]).fetchone():
                    create = sql.SQL(f"CREATE ROLE {role} LOGIN PASSWORD {{}}")
                    db.execute(create.format((PASSWORDS / role).read_text()))
            if not db.execute("SELECT 1 FROM pg_database WHERE datname = %s", [OWNER]).fetchone():
                db.execute(f"CREATE DATABASE {OWNER} OWNER {OWNER}")
            db.execute(f"REVOKE TEMPORARY ON DATABASE {OWNER} FROM PUBLIC")
            db.execute(f"ALTER ROLE {provision.READER} SET jit = off")
        with psycopg.connect(url(OWNER, OWNER), autocommit=True) as db:
            db.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {provision.READER}")
    except psycopg.OperationalError as error:
        raise PqcityError(
            f"This stack uses PostgreSQL, so it needs the postgres profile every time. {error}"
        ) from None
    return url(OWNER, OWNER)


if __name__ == "__main__":
    try:
        {job.__name__: job for job in (setup, migrate, restore, passwords, demo)}[sys.argv[1]]()
    except (PqcityError, OSError) as error:
        sys.exit(f"pqcity: {' '.join(str(error).split())}")
