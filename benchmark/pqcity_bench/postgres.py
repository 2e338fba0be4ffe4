"""A throw-away PostgreSQL on a loopback port, with its default settings."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from pqcity_core.errors import PqcityError

START_SECONDS = 120


def programs() -> Path | None:
    """The folder of PostgreSQL's server programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else None


class Postgres:
    """Close it after use. The superuser is `pqcity`, and every role logs in with its password."""

    SETTINGS: tuple[str, ...] = ()  # beyond PostgreSQL's defaults

    def __init__(self, port: int, password: str) -> None:
        if not (folder := programs()):
            raise PqcityError("This needs PostgreSQL: `sudo apt install postgresql`.")
        self.bin, self.port, self._password, self.databases = folder, port, password, 0
        # PostgreSQL refuses to run as root, and other temporary folders are closed to other users.
        self.root = Path(tempfile.mkdtemp(prefix="pqcity-postgres-"))
        self._as = []
        if os.geteuid() == 0:
            shutil.chown(self.root, "nobody")
            self._as = ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        (self.root / "password").write_text(password)
        (self.root / "password").chmod(0o644)
        options = "-D data -U pqcity --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        if self._spawn("initdb", *options.split()).wait(START_SECONDS):
            raise self._failure()
        self.start()

    def url(self, options: str = "") -> str:
        """Makes an empty database. `options` are those of CREATE DATABASE."""
        self.databases += 1
        name = f"city{self.databases}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return f"postgresql://pqcity:{self._password}@127.0.0.1:{self.port}/{name}"

    def execute(self, sql: str) -> None:
        """As the superuser, outside any of the databases that `url` makes."""
        self._client("psql", "-X", "-c", sql).check_returncode()

    def start(self) -> None:
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self.process = self._spawn("postgres", *options.split(), *self.SETTINGS)
        deadline = time.monotonic() + START_SECONDS
        while self._client("pg_isready").returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.05)

    def stop(self, crash: bool = False) -> None:
        """Drops every connection. After a crash, the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(START_SECONDS)

    def restart(self, crash: bool = False) -> None:
        self.stop(crash)
        self.start()

    def log(self) -> str:
        return (self.root / "log").read_text()

    def close(self) -> None:
        self.stop(crash=True)
        shutil.rmtree(self.root)

    def _client(self, program: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        url = f"postgresql://pqcity@127.0.0.1:{self.port}/postgres"
        command = [str(self.bin / program), "-d", url, *arguments]
        return subprocess.run(command, env={"PGPASSWORD": self._password}, stdout=subprocess.PIPE)

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = ["setpriv", *self._as, "--pdeathsig=QUIT", str(self.bin / program), *arguments]
        with (self.root / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self.root, stdout=log, stderr=log, process_group=0)

    def _failure(self) -> PqcityError:
        return PqcityError(f"The temporary PostgreSQL did not start: {self.log()[-300:]}")
