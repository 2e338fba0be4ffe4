"""A throw-away PostgreSQL from Debian's package, on a free loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.city import free_ports, need, wait_for


class Postgres:
    """Use as `with closing(Postgres()) as postgres`, then `City(root, database=postgres.url())`.

    The superuser is `pqcity`. Every role logs in with its password, as on a real server.
    """

    PASSWORD = "throw-away"

    def __init__(self):
        programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        need(programs, "PostgreSQL")
        self.bin, self.databases = programs[-1].parent, 0
        (self.port,) = free_ports(1)
        # PostgreSQL refuses to run as root, and pytest's folders are closed to other users.
        self.root = Path(tempfile.mkdtemp(prefix="pqcity-postgres-"))
        self._as = []
        if os.geteuid() == 0:
            shutil.chown(self.root, "nobody")
            self._as = ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        (self.root / "password").write_text(self.PASSWORD)
        (self.root / "password").chmod(0o644)
        options = "-D data -U pqcity --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        assert self._spawn("initdb", *options.split()).wait(120) == 0, self.log()
        self.start()

    def url(self):
        """Makes an empty database."""
        self.databases += 1
        name = f"city{self.databases}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self.process = self._spawn("postgres", *options.split())
        wait_for(self._answers)

    def stop(self, crash=False):
        """Drops every connection. After a crash, the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(60)

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def log(self):
        return (self.root / "log").read_text()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.root)

    def _url(self, database):
        return f"postgresql://pqcity:{self.PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _spawn(self, program, *arguments):
        command = ["setpriv", *self._as, "--pdeathsig=QUIT", self.bin / program, *arguments]
        with (self.root / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self.root, stdout=log, stderr=log)

    def _answers(self):
        assert self.process.poll() is None, self.log()
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True
