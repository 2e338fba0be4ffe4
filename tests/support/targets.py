"""What the server forwards and notifies to, on loopback. Each can be killed and started again."""

import json
import shutil
import socket
import subprocess
import sys
import time
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import requests

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied
from pqcity_server.publish.forward.forwarder import Forwarder
from pqcity_server.store import cursors

from .city import free_ports, need, wait_for


def _serve(server):
    server.daemon_threads = True
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


class Hook:
    """An HTTP server. `answer` gives the status for a body, and `taken` has those that got 2xx."""

    def __init__(self):
        self.requests, self.taken, self.answer, self.location = [], [], lambda body: 204, ""
        self.error_text, hook = lambda body, path: path.encode(), self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                size = int(self.headers["Content-Length"])
                if len(body := self.rfile.read(size)) < size:
                    return
                hook.requests.append((self.path, self.headers))
                if (status := hook.answer(body)) < 300:
                    hook.taken.append(body)
                self.send_response(status, f"Echo {self.path}")
                self.send_header("Location", hook.location)
                self.end_headers()
                self.wfile.write(hook.error_text(body, self.path) * (status >= 300))

            def log_message(self, *_):
                pass

        self._server = _serve(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        self._server.handle_error = lambda *_: None  # a client that was killed
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"

    def lines(self):
        return [json.loads(line) for body in list(self.taken) for line in body.splitlines()]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Endless:
    """Starts every answer with `start`, and adds `more` for as long as the client listens."""

    def __init__(self, start, more):
        self.hung_up = hung_up = []

        class Handler(StreamRequestHandler):
            def handle(self):
                self.request.recv(65536)
                try:
                    self.wfile.write(start)
                    while True:
                        self.wfile.write(more)
                        time.sleep(0.02)
                except OSError:
                    hung_up.append(True)

        self._server = _serve(ThreadingTCPServer(("127.0.0.1", 0), Handler))
        self.address = f"127.0.0.1:{self._server.server_address[1]}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Smtp:
    """Takes any mail, and keeps it in `mails`."""

    def __init__(self):
        self.mails = mails = []

        class Handler(StreamRequestHandler):
            def handle(self):
                self.wfile.write(b"220 test\r\n")
                for line in self.rfile:
                    if line.upper().startswith(b"DATA"):
                        self.wfile.write(b"354 go on\r\n")
                        text = b"".join(iter(self.rfile.readline, b".\r\n"))
                        mails.append(message_from_bytes(text, policy=policy.default))
                    self.wfile.write(b"250 ok\r\n")

        self._server = _serve(ThreadingTCPServer(("127.0.0.1", 0), Handler))
        self.address = f"127.0.0.1:{self._server.server_address[1]}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Program:
    def __init__(self, folder):
        self.folder, (self.port, self.spare_port) = folder, free_ports(2)
        self.url, self.process = f"http://127.0.0.1:{self.port}", None
        folder.mkdir(exist_ok=True)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                tied(self.command()), stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        wait_for(lambda: self.process.poll() is not None or self.is_up())
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        """As `kill -9` does."""
        if self.process:
            self.process.kill()
            self.process.communicate()


class InfluxDb(Program):
    http = ""  # further settings of that section

    def command(self):
        need(shutil.which("influxd"), "InfluxDB")
        (self.folder / "influxdb.conf").write_text(
            f'reporting-enabled = false\nbind-address = "127.0.0.1:{self.spare_port}"\n'
            f'[meta]\ndir = "{self.folder}/meta"\n[monitor]\nstore-enabled = false\n'
            f'[data]\ndir = "{self.folder}/data"\nwal-dir = "{self.folder}/wal"\n'
            f'[http]\nbind-address = "127.0.0.1:{self.port}"\n{self.http}'
        )
        return ["influxd", "-config", self.folder / "influxdb.conf"]

    def query(self, text, database="city"):
        asked = {"q": text, "db": database, "epoch": "ns"}
        (result,) = requests.post(f"{self.url}/query", asked, timeout=30).json()["results"]
        assert "error" not in result, result
        tables = result.get("series", [])
        return [dict(zip(t["columns"], row, strict=True)) for t in tables for row in t["values"]]


class Broker(Program):
    settings = "allow_anonymous true\n"

    def command(self):
        need(mosquitto.find(), "Mosquitto")
        text = f"user root\nlistener {self.port} 127.0.0.1\nmax_queued_messages 100000\n"
        (self.folder / "mosquitto.conf").write_text(text + self.settings)
        return [mosquitto.find().program, "-c", self.folder / "mosquitto.conf"]


class Django(Program):
    def command(self):
        (self.folder / "log").write_text("")
        script = Path(__file__).with_name("django_service.py")
        return [sys.executable, "-P", script, self.folder, self.port]

    def is_up(self):
        return self.url in (self.folder / "log").read_text()

    def all(self, path):
        rows, url = [], f"{self.url}/v1.1/{path}"
        while page := requests.get(url, {"$skip": len(rows), "$orderby": "id"}).json()["value"]:
            rows += page
        return rows


def forward(**target):
    """The line of server.toml for one target."""
    return f"forward = [{inline(target)}]"


def inline(table):
    return "{" + ", ".join(f"{key} = {json.dumps(value)}" for key, value in table.items()) + "}"


def pump(server, tries=20):
    """Forwards all that a simulated server holds, as after a start. Returns the target's report."""
    (target,) = server.authority.config.forward
    forwarder = Forwarder(server.folder, target)
    while tries:
        try:
            if not forwarder.step(server.db):
                break
        except Exception as error:
            forwarder.note_failure(server.db, error)
            tries -= 1
    (report,) = cursors.reports(server.db, server.clocks.true_time())
    return report
