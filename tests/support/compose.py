"""The Compose stack with no engine: Compose reads the file, and its services run as processes.

Commands, environments and health checks are the file's own. Only places change: the volumes move
under one folder, and every host becomes loopback.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import psycopg

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied

from .city import free_ports, need, wait_for
from .postgres import Postgres

DOCKER = Path(__file__).resolve().parents[2] / "docker"
ANSWERS = {
    "PQCITY_HOST": "localhost",
    "PQCITY_WEB_PASSWORD": 'a "pass" wörd #1 $HOME\\n',
    "PQCITY_GRAFANA_PASSWORD": "another",
}


def compose(folder, *arguments, **answers):
    """With env.example filled in as an operator would."""
    program = shlex.split(os.environ.get("COMPOSE", "docker-compose"))
    need(shutil.which(program[0]), "Compose")
    text = (DOCKER / "env.example").read_text()
    for name, value in answers.items():
        line = f"{name}='{value}'"
        text, found = re.subn(rf"(?m)^(# )?{name}=.*", line.replace("\\", r"\\"), text)
        assert found, name
    (folder / ".env").write_text(text)
    command = [*program, "-f", DOCKER / "compose.yaml", "--env-file", folder / ".env", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def services(folder, **answers):
    done = compose(folder, "config", "--format", "json", **ANSWERS | answers)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Stack:
    def __init__(self, root):
        need(mosquitto.find() and shutil.which("mosquitto_sub"), "Mosquitto, with its clients")
        self.root, self.running, self.postgres = root, {}, None
        self.http_port, self.mqtt_port, self.web_port, self.feed_port = free_ports(4)
        shutil.copy(DOCKER / "server.toml", root)
        self.new_volumes()

    def new_volumes(self):
        for volume in sorted(re.findall(r"/srv/pqcity/(\S+)", (DOCKER / "Dockerfile").read_text())):
            shutil.rmtree(self.root / volume, ignore_errors=True)
            (self.root / volume).mkdir()

    def up(self, only=None, **answers):
        """All but Grafana, or `only` those named, each after those that it depends on."""
        for name in ("http", "mqtt", "web"):
            answers[f"PQCITY_{name.upper()}_PORT"] = getattr(self, f"{name}_port")
        self.services = services(self.root, **answers)
        needs = {name: list(each.get("depends_on", ())) for name, each in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            if name in (only or self.services.keys() - {"grafana"}):
                for other in needs[name]:
                    self.wait_until_healthy(other)
                self._start(name)

    def run(self, name, *command, stdin=subprocess.DEVNULL):
        """As `docker compose run`."""
        command = command or self.services[name]["command"]
        how = {"capture_output": True, "text": True, "timeout": 120, "stdin": stdin}
        done = subprocess.run([*map(self._here, command)], env=self._environment(name), **how)
        assert "Traceback" not in done.stderr or "-c" in command, done.stderr
        return done

    def healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.run(name, *command).returncode == 0

    def wait_until_healthy(self, name):
        def ready():
            assert self.running[name].poll() is None, (self.root / f"{name}.log").read_text()
            return self.healthy(name)

        if name in self.running:
            wait_for(ready)

    def stop(self, *names):
        for name in names or list(self.running):
            self.running[name].terminate()
            self.running.pop(name).wait(30)

    def close(self):
        self.stop()
        if self.postgres:
            self.postgres.close()

    def _start(self, name):
        service = self.services[name]
        if name == "postgres":
            self.postgres = self.postgres or self._postgres(service["environment"])
        elif service["restart"] == "no":
            done = self.run(name)
            assert done.returncode == 0, done.stderr
        else:
            with (self.root / f"{name}.log").open("a") as log:
                command = tied([*map(self._here, service["command"])])
                environment = self._environment(name)
                self.running[name] = subprocess.Popen(command, env=environment, stderr=log)

    def _postgres(self, environment):
        """Debian's, with the superuser that the image would make."""
        postgres = Postgres()
        password = Path(self._here(environment["POSTGRES_PASSWORD_FILE"])).read_text()
        with psycopg.connect(postgres.url(), autocommit=True) as db:
            db.execute(f"CREATE ROLE postgres SUPERUSER LOGIN PASSWORD '{password}'")
        with psycopg.connect(postgres.url(), user="postgres", password=password) as db:
            db.execute("ALTER ROLE pqcity RENAME TO fixture")  # the stack makes one of that name
        return postgres

    def _environment(self, name):
        given = {"PQCITY_DIR": "/srv/pqcity/server"} | self.services[name].get("environment", {})
        programs = [
            Path(sys.executable).parent,
            mosquitto.find().program.parent,
            os.environ["PATH"],
        ]
        path = os.pathsep.join(map(str, programs))
        if "MOSQUITTO_HOST" in given:
            assert given["MOSQUITTO_HOST"] in self.services
            given["MOSQUITTO_HOST"] = "127.0.0.1"
        return {key: self._here(value) for key, value in given.items()} | {"PATH": path}

    def _here(self, text):
        places = {
            "^/srv/pqcity": self.root,
            "^/opt/pqcity": DOCKER,
            "^/usr/lib/mosquitto_dynamic_security.so$": mosquitto.find().plugin,
            "^postgres:5432$": f"127.0.0.1:{self.postgres and self.postgres.port}",
            r"^0\.0\.0\.0$|(?<=//)(server|demo-feed)(?=:)": "127.0.0.1",
            r"^8480$|(?<=:)8480\b": self.feed_port,
        }
        for pattern, place in places.items():
            text = re.sub(pattern, str(place), text)
        return text
