"""Run by `make test-docker`."""

import json
import re
import shutil
import ssl
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import requests
from msgspec import structs

from pqcity_server import config
from pqcity_server.store import open_store, sqlite_path
from support.city import pqcity, wait_for, write_page
from support.compose import ANSWERS, DOCKER, Stack, compose, services
from support.grafana import Grafana

pytestmark = pytest.mark.optional
DOCKERFILE = (DOCKER / "Dockerfile").read_text()


@pytest.fixture
def stack(tmp_path):
    with closing(Stack(tmp_path)) as stack:
        yield stack


def rows(stack, sql):
    with open_store(stack.root / "server", read_only=True) as db:
        return db.rows(sql)


def enrol(stack):
    """A node from outside the stack."""
    token = stack.run("server", "pqcity", "server", "invite", "pi").stdout.strip()
    pqcity("node", "enroll", "--dir", stack.root / "pi", token)


def deliver(stack, ids):
    page = write_page(stack.root / "page.json", ids)
    pqcity("node", "run", "--dir", stack.root / "pi", "--once", "--source", page)
    return rows(stack, "SELECT count(*) FROM readings WHERE node = 'pi'")[0][0]


@pytest.mark.parametrize("missing", ANSWERS)
def test_there_are_no_default_answers(tmp_path, missing):
    done = compose(tmp_path, "config", "-q", **ANSWERS | {missing: ""})
    assert done.returncode != 0 and missing in done.stderr


def test_every_service_is_pinned_confined_and_watched(tmp_path):
    assert services(tmp_path).keys() == {"setup", "mosquitto", "server", "grafana"}
    every = services(tmp_path, COMPOSE_PROFILES="demo,postgres")
    images = re.findall(r"FROM (\S+)", DOCKERFILE) + [
        s["image"] for s in every.values() if "image" in s
    ]
    assert len(images) == 5 and all(re.search(r":\d+\.\d+", image) for image in images)
    assert re.findall(r"USER (.*)", DOCKERFILE) == [every["server"]["user"]]
    for name, service in every.items():
        assert service["user"].split(":")[0] not in ("0", "root") and service["cap_drop"] == ["ALL"]
        assert service["restart"] == "no" or "healthcheck" in service, name
        for mount in service.get("volumes", ()):
            if mount["type"] == "bind":
                assert Path(mount["source"]).is_file()
            elif "build" in service:  # or the volume would be root's
                assert mount["target"] in DOCKERFILE.split()
    ports = [port for service in every.values() for port in service.get("ports", ())]
    assert {port["target"] for port in ports if "host_ip" not in port} == {8470, 8471}
    assert {port.get("host_ip") for port in ports} == {None, "127.0.0.1"}
    mounts = {m["target"]: m.get("read_only", False) for m in every["grafana"]["volumes"]}
    assert mounts == {
        str(sqlite_path(Path("/srv/pqcity/server")).parent): True,
        "/srv/pqcity/provisioning": True,
        "/var/lib/grafana": False,
    }


def test_the_build_context_makes_a_whole_wheel(tmp_path):
    rules = re.findall(r"(?m)^[^#\n].*", (DOCKER / "Dockerfile.dockerignore").read_text())
    assert rules[0] == "*"
    for path in (p for rule in rules if rule[0] == "!" for p in DOCKER.parent.glob(rule[1:])):
        copy = tmp_path / "context" / path.relative_to(DOCKER.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    build = ["wheel", "-q", "--no-deps", "--only-binary", ":all:", tmp_path / "context"]
    subprocess.run([sys.executable, "-m", "pip", *build], cwd=tmp_path, check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert sum("/grafana/generated/" in name for name in names) == 10
    assert {"pqcity/demo/replay.py", "pqcity_datasets/nyc-weather-2013.csv"} <= set(names)
    assert "pqcity_compiled.abi3.so" in names
    assert "pqcity_server/publish/web/static/built/verify.html" in names
    assert (tmp_path / "context/docker/entry.py").exists()


def test_the_demo_profile_delivers_through_the_external_broker_and_survives_a_restore(stack):
    stack.up(COMPOSE_PROFILES="demo")
    enrol(stack)
    assert deliver(stack, range(5)) == 5
    placed = "SELECT district FROM series WHERE node != 'pi' AND last_time > 0 ORDER BY node"
    wait_for(lambda: rows(stack, placed) == [("Newark",)] * 6 + [("Queens",)] * 6)
    assert rows(stack, "SELECT DISTINCT transport FROM timings") == [("mqtt",)]
    assert stack.healthy("demo-1")
    pinned = (stack.root / "server/keys/broker.crt").read_text()
    assert ssl.get_server_certificate(("127.0.0.1", stack.mqtt_port)) == pinned
    page = f"http://127.0.0.1:{stack.web_port}/"
    assert requests.get(page).status_code == 401
    assert requests.get(page, auth=(b"", ANSWERS["PQCITY_WEB_PASSWORD"].encode())).ok

    grafana = stack.services["grafana"]["environment"]
    for key in ("GF_PATHS_PROVISIONING", "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"):
        assert (stack.root / Path(grafana[key]).relative_to("/srv/pqcity")).exists()
    source = (stack.root / "provisioning/datasources/pqcity.yaml").read_text()
    assert str(sqlite_path(stack.root / "server")) in source

    backup = stack.root / "city.backup"
    assert stack.run("server", "pqcity", "server", "backup", str(backup)).returncode == 0
    stack.stop("mosquitto")
    assert not stack.healthy("mosquitto")
    wait_for(lambda: not stack.healthy("server"))
    stack.stop()
    assert stack.run("demo-enrol").returncode == 0  # already enrolled, so it needs no server

    stack.new_volumes()
    with backup.open("rb") as file:
        done = stack.run("setup", "python", "/opt/pqcity/entry.py", "restore", stdin=file)
    assert "Nodes that may send: 3" in done.stdout, done.stderr
    stack.up()
    stack.wait_until_healthy("server")
    assert deliver(stack, range(5, 9)) == 9


def test_only_the_set_up_sees_the_next_root_and_the_documented_commands_take_and_use_it(stack):
    def setup(*words):
        with safe.open("rb") as file:
            done = stack.run("setup", "pqcity", "server", *words, "/dev/stdin", stdin=file)
        assert done.returncode == 0, done.stderr

    stack.up(only=["setup"])
    mounts = [(name, m["source"]) for name, s in stack.services.items() for m in s["volumes"]]
    assert [name for name, volume in mounts if volume == "next-root"] == ["setup"]
    volume, safe = stack.root / "server-next-root", stack.root / "safe.key"
    (key,) = volume.glob("*.key")
    key.rename(stack.root / "server/keys" / key.name)  # as an earlier release left it
    assert "Take the next root" in stack.run("setup").stdout
    assert len(list(stack.root.glob("server/keys/root-*"))) == 1
    shutil.copy(key, safe)
    setup("next-root")
    assert not key.exists() and "Take the next root" not in stack.run("setup").stdout
    setup("rotate", "--next-root")
    assert len(list(volume.glob("*.key"))) == 1 and not key.exists()


def test_settings_are_applied_unless_they_are_wrong(stack):
    stack.up(only=["setup"])
    for text, complaint in [
        ("\ufeffretention_days = 90\r\n", ""),
        ("retention = 5", "Did you mean 'retention_days'?"),
        ("", "docker/server.toml is empty"),
        ("retention_days = 9", "docker/server.toml seems to be cut short"),
        ('host = "elsewhere"', "docker/server.toml sets nothing that"),
    ]:
        (stack.root / "server.toml").write_text(text)
        done = stack.run("setup")
        assert complaint in done.stderr and bool(complaint) == bool(done.returncode)
        assert config.load(stack.root / "server").retention_days == 90


def test_the_pages_speak_tls_once_they_are_published_off_loopback(stack):
    (stack.root / "server.toml").write_text("[web]\npublic_api = true\n\n[[series]]\nhigh = 1\n")
    for address, is_local in ("127.0.0.1", True), ("192.0.2.1", False):
        stack.up(only=["setup"], PQCITY_WEB_ADDRESS=address)
        web = structs.replace(config.load(stack.root / "server").web, listen="0.0.0.0")
        assert (web.speaks_tls, web.public_api) == (not is_local, True)
        assert [port["host_ip"] for port in stack.services["grafana"]["ports"]] == ["127.0.0.1"]
    (stack.root / "server.toml").write_text("web.published_on_loopback = true\n")
    assert "docker/.env sets" in stack.run("setup").stderr


@pytest.mark.parametrize(("password", "refused"), [("pa$word$$1", False), ("a${HOME}b", True)])
def test_a_password_that_grafana_would_change_is_refused(stack, password, refused):
    stack.up(only=["nothing"], PQCITY_GRAFANA_PASSWORD=password)
    assert stack.services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"] == password
    done = stack.run("setup")
    assert bool(done.returncode) == ("PQCITY_GRAFANA_PASSWORD" in done.stderr) == refused


def check_grafana_can_only_read(stack, series):
    text = (stack.root / "provisioning/datasources/pqcity.yaml").read_text()
    (source,) = json.loads(text)["datasources"]
    secret = Path(re.fullmatch(r"\$__file\{(.*)\}", source["secureJsonData"]["password"])[1])
    assert secret.is_relative_to(stack.root / "provisioning")
    url = f"postgresql://{source['user']}@{source['url']}/{source['jsonData']['database']}"
    with psycopg.connect(url, password=secret.read_text(), autocommit=True) as db:

        def execute(sql):
            cursor = db.execute(sql)
            return [column[0] for column in cursor.description], cursor.fetchall()

        assert len(Grafana("postgres", execute).view()["Latest readings"]) == series
        for sql in ("UPDATE node SET revoked = NULL", "CREATE TABLE t ()", "TABLE pg_authid"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(sql)


def test_the_postgres_profile_serves_two_workers_and_a_reader(stack):
    stack.up(COMPOSE_PROFILES="postgres", PQCITY_WORKERS=2)
    stack.wait_until_healthy("server")
    enrol(stack)
    assert deliver(stack, range(5)) == 5 and not sqlite_path(stack.root / "server").exists()
    check_grafana_can_only_read(stack, series=1)
    stack.postgres.stop()
    assert "needs the postgres profile" in stack.run("setup").stderr


def test_a_stack_moves_from_sqlite_to_postgres_only_when_told(stack):
    stack.up(only=["setup"])
    migrate = ("python", "/opt/pqcity/entry.py", "migrate")
    assert "Add postgres to COMPOSE_PROFILES" in stack.run("setup", *migrate).stderr
    keys = rows(stack, "SELECT id FROM server_key")
    stack.up(only=["postgres-passwords", "postgres", "setup"], COMPOSE_PROFILES="postgres")
    assert not config.load(stack.root / "server").database
    assert stack.run("setup", *migrate).returncode == 0
    assert config.load(stack.root / "server").database
    assert rows(stack, "SELECT id FROM server_key") == keys
    check_grafana_can_only_read(stack, series=0)
