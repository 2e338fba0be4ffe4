"""Writes a folder that Grafana provisions itself from."""

import grp
import json
import os
import stat
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from ... import config
from ...store import sqlite_path

UID = "pqcity"
PLUGINS = {"sqlite": "frser-sqlite-datasource", "postgres": "grafana-postgresql-datasource"}
READER = "pqcity_grafana"
ALERTS = "alerts.json"
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # by Grafana's systemd unit
# The SQLite plugin blocks the words. It takes the path both as a URI and as a file's name, and the
# two agree only without the signs.
_REFUSED = (".env", "credentials", ".ssh", "?", "#", "%")


def generated(dialect: str) -> dict[str, bytes]:
    """The dashboards and the alert rules, by the names of their files."""
    folder = resources.files(__package__) / "generated" / dialect
    return {file.name: file.read_bytes() for file in sorted(folder.iterdir(), key=str)}


def write(folder: Path, out: Path, user: str = READER, password_file: Path | None = None) -> None:
    """Replaces pqcity's own files in `out`, and no others.

    They hold no secret, unless Grafana cannot take the password from its file. The data source then
    holds it, and gets that file's owner and permissions.
    """
    url, out = config.load(folder).database, out.resolve()
    dialect = "postgres" if url else "sqlite"
    password = _password_to_copy(password_file.resolve()) if url and password_file else None
    source = _postgres(url, user, password_file, password) if url else _sqlite(folder)
    source |= {"name": UID, "uid": UID, "type": PLUGINS[dialect], "access": "proxy"}
    boards = out / "dashboards" / UID
    provider = {"name": UID, "folder": UID, "type": "file", "options": {"path": _literal(boards)}}
    source_file = out / "datasources" / f"{UID}.yaml"
    contents = {
        source_file: _yaml(datasources=[source]),
        out / "dashboards" / f"{UID}.yaml": _yaml(providers=[provider]),
    }
    for name, data in generated(dialect).items():
        contents[out / "alerting" / f"{UID}.json" if name == ALERTS else boards / name] = data
    for made in (out, out / "datasources", out / "alerting", boards.parent, boards):
        if not made.exists():
            made.mkdir(parents=True)
            made.chmod(0o755)  # whatever the umask, since Grafana is another user
    for path, data in contents.items():
        files.write(path, data, 0o600 if password and path == source_file else 0o644)
    if password and password_file:
        original = password_file.stat()
        os.chown(source_file, original.st_uid, original.st_gid)
        source_file.chmod(original.st_mode & 0o660)


def admit(folder: Path, group: str) -> str | None:
    """Lets a group, by name or number, read the SQLite database. Returns why it could not."""
    if config.load(folder).database:
        return None
    data = sqlite_path(folder).parent
    try:
        number = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        if data.stat().st_mode & stat.S_IXOTH:
            return None
        return f"There is no group {group!r} to let into {data}. Name Grafana's with --group."
    descriptor = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
    try:
        held = os.fstat(descriptor)
        if held.st_uid != folder.stat().st_uid:  # the service could link it to a folder of root's
            return f"{data} is not the server's own, so the group {group!r} was not let in."
        os.fchown(descriptor, -1, number)
        os.fchmod(descriptor, stat.S_IMODE(held.st_mode) & ~stat.S_IRWXG | 0o050)
    except (PermissionError, OverflowError):
        return f"The group {group!r} could not be let into {data}. Check it, and use sudo."
    finally:
        os.close(descriptor)
    return None


def obstacles(folder: Path) -> list[str]:
    """Why a Grafana installed as a service could not open this server's SQLite database."""
    if config.load(folder).database:
        return []
    path = sqlite_path(folder).resolve()
    if hidden := [place for place in _HIDDEN if path.is_relative_to(place)]:
        return [f"Grafana's service cannot see {hidden[0]}. Move the server's folder to /var/lib."]
    return [
        f"Grafana's user may be unable to enter {parent}. Allow it with `chmod o+x {parent}`."
        for parent in path.parent.parents
        if parent.exists() and not parent.stat().st_mode & 0o001
    ]


def _sqlite(folder: Path) -> dict[str, Any]:
    path = sqlite_path(folder).resolve()
    if word := next((word for word in _REFUSED if word in str(path).lower()), None):
        raise PqcityError(
            f"Grafana's SQLite plugin cannot open a path with {word!r} in it. Move {folder}."
        )
    return {
        "jsonData": {
            "path": _literal(path),
            "pathPrefix": "file:",
            "pathOptions": "mode=ro&_pragma=busy_timeout(5000)",
        }
    }


def _password_to_copy(path: Path) -> str | None:
    """The password in `path`, if Grafana's `$__file{path}` would not give it back unchanged.

    Grafana expands each $ in what it reads from the file, and nothing there can escape one.
    """
    try:
        password = path.read_text(errors="replace").strip()
    except OSError:  # it may exist only where Grafana runs
        password = ""
    path_breaks_syntax = "}" in str(path) or "$$" in str(path)
    if not (path_breaks_syntax or "$" in password):
        return None
    if not password:
        raise PqcityError(f"Grafana cannot read a path with }} or $$ in it. Move {path}.")
    if path.stat().st_mode & stat.S_IROTH:
        raise PqcityError(
            f"Grafana would misread {path} because of a $ or a }}, so the password must be copied "
            "with that file's permissions, which let everybody read it. Give the file to the "
            "group `grafana`, with mode 640."
        )
    return password


def _postgres(
    url: str, user: str, password_file: Path | None, password: str | None
) -> dict[str, Any]:
    """The server's own account stays out: whoever can open Grafana can run any SQL with this."""
    if not password_file:
        raise PqcityError(
            "On PostgreSQL, Grafana needs a role that can only read. Make one as "
            "docs/operations.md shows, and name the file with its password in --password-file."
        )
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    address = query.get("host") or unquote(parts.netloc.rpartition("@")[2]) or "localhost"
    mode = query.get("sslmode")  # Grafana has no mode that falls back
    return {
        "url": _literal(address + (f":{query['port']}" if "port" in query else "")),
        "user": _literal(user),
        "jsonData": {
            "database": _literal(
                query.get("dbname") or unquote(parts.path[1:] or parts.username or "")
            ),
            "sslmode": mode if mode in ("require", "verify-ca", "verify-full") else "disable",
            "sslRootCertFile": _literal(query.get("sslrootcert", "")),
            "postgresVersion": 1500,
        },
        "secureJsonData": {
            "password": _literal(password) if password else f"$__file{{{password_file.resolve()}}}"
        },
    }


def _literal(text: object) -> str:
    """Grafana reads a single $ as the start of an environment variable."""
    return str(text).replace("$", "$$")


def _yaml(**content: object) -> bytes:
    """JSON is YAML."""
    return json.dumps({"apiVersion": 1, **content}, indent=2, ensure_ascii=False).encode() + b"\n"
