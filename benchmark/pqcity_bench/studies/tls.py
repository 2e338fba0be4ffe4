"""TLS 1.3 handshakes between two OpenSSL processes, over loopback."""

import os
import re
import select
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter_ns

from msgspec import structs

from pqcity_core.errors import PqcityError

from ..stats import summarise
from .clocks import Budget
from .isolate import Failed
from .rows import Handshake
from .run import Run

SUITES = (
    ("classical", "X25519", "ED25519"),
    ("classical", "P-256", "ECDSA-P256"),
    ("classical", "X25519", "RSA-3072"),
    ("hybrid", "X25519MLKEM768", "ECDSA-P256"),
    ("hybrid", "X25519MLKEM768", "ML-DSA-65"),
    ("post-quantum", "MLKEM512", "ML-DSA-44"),
    ("post-quantum", "MLKEM768", "ML-DSA-65"),
    ("post-quantum", "MLKEM1024", "ML-DSA-87"),
)
_NEW_KEY = {"ECDSA-P256": "ec -pkeyopt group:P-256", "RSA-3072": "rsa:3072"}
_TIMEOUT_SECONDS = 120
_REMEDY = "name OpenSSL 3.5 or later with --openssl; conda-forge's package `openssl` is one"


def version(program: str) -> str:
    """Refuses a program that has no post-quantum TLS."""
    try:
        said = _openssl(program, "version", Path())
    except (OSError, Failed) as error:
        raise PqcityError(f"cannot run {program}: {_REMEDY}") from error
    found = re.match(r"OpenSSL (\d+)\.(\d+)\S*", said)
    if not found or (int(found[1]), int(found[2])) < (3, 5):
        raise PqcityError(f"{program} is {found[0] if found else 'not OpenSSL'}: {_REMEDY}")
    return found[0]


def measure(run: Run, program: str, budget: Budget) -> list[Handshake]:
    """Without a program that will do, every row says so."""
    try:
        name, problem = version(program), ""
    except PqcityError:
        name, problem = "", f"no OpenSSL with post-quantum TLS: {_REMEDY}"
    jobs = [
        Handshake(kind=kind, group=group, signature=signature, program=name, problem=problem)
        for kind, group, signature in SUITES
    ]
    with ExitStack() as stack:
        return run.interleave(jobs, lambda job: _Suite(program, job, budget, stack), budget.rounds)


class _Suite:
    """A server that runs until `stack` closes, and a new client for each round."""

    def __init__(self, program: str, job: Handshake, budget: Budget, stack: ExitStack) -> None:
        self._program, self._rounds = program, list[list[float]]()
        self._turn = Budget(budget.seconds / budget.rounds, budget.runs // budget.rounds)
        self._folder = folder = Path(stack.enter_context(TemporaryDirectory()))
        _certify(program, job, folder)
        # -www keeps the server from reading commands from its standard input.
        serve = "s_server -accept 127.0.0.1:0 -cert leaf.pem -key leaf.key -num_tickets 0 -www"
        server, said = stack.enter_context(_started(program, serve, folder)), b""
        while not (address := re.search(rb"ACCEPT (\S+)\n", said)):
            said += _read_output(server)
        self._connect = f"-connect {address[1].decode()} -CAfile root.pem"
        transcript = _openssl(program, f"s_client {self._connect} -verify_return_error", folder)
        counts = re.search(r"handshake has read (\d+) bytes and written (\d+)", transcript)
        if not counts or "TLSv1.3" not in transcript:
            raise Failed("OpenSSL reported no TLS 1.3 handshake")
        self._row = structs.replace(job, server_bytes=int(counts[1]), client_bytes=int(counts[2]))

    def take_turn(self, number: int) -> None:
        arguments = f"s_time {self._connect} -verify 2 -new -time 86400"
        with _started(self._program, arguments, self._folder) as client:
            self._rounds.append(_intervals(client, self._turn))

    def rows(self) -> list[Handshake]:
        return [structs.replace(self._row, **summarise(self._rounds))]


def _certify(program: str, job: Handshake, folder: Path) -> None:
    """Both ends allow only the job's group, so a handshake that completes has used it."""
    (folder / "openssl.cnf").write_text(
        "config_diagnostics = 1\nopenssl_conf = init\n[init]\nssl_conf = ssl\n"
        f"[ssl]\nsystem_default = tls\n[tls]\nGroups = {job.group}\nMinProtocol = TLSv1.3\n"
    )
    request = f"req -x509 -noenc -newkey {_NEW_KEY.get(job.signature, job.signature)}"
    root = "-subj /CN=root -addext basicConstraints=CA:TRUE -keyout root.key -out root.pem"
    leaf = "-subj /CN=localhost -CA root.pem -CAkey root.key -keyout leaf.key -out leaf.pem"
    for certificate in (root, leaf):
        _openssl(program, f"{request} {certificate}", folder)


def _intervals(client: int, budget: Budget) -> list[float]:
    """`s_time` writes a star after each handshake, so no time includes starting a process."""
    while b"*" not in _read_output(client):
        pass
    times: list[float] = []
    start = last = perf_counter_ns()
    while not times or (last - start < budget.seconds * 1e9 and len(times) < budget.runs):
        if stars := _read_output(client).count(b"*"):
            now = perf_counter_ns()
            times += [(now - last) / stars] * stars
            last = now
    return times[: budget.runs]


def _read_output(output: int) -> bytes:
    said = os.read(output, 4096) if select.select([output], [], [], _TIMEOUT_SECONDS)[0] else b""
    if not said:
        raise Failed("OpenSSL stopped before the handshakes were done")
    return said


@contextmanager
def _started(program: str, arguments: str, folder: Path) -> Iterator[int]:
    with _start(program, arguments, folder, subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            yield process.stdout.fileno()
        finally:
            process.kill()


def _openssl(program: str, arguments: str, folder: Path) -> str:
    with _start(program, arguments, folder, subprocess.PIPE) as process:
        try:
            said, complaint = process.communicate(timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            raise Failed(f"openssl {arguments.split()[0]} did not finish") from None
    if process.returncode:
        raise Failed(complaint.decode(errors="replace").strip().rpartition("\n")[2])
    return said.decode(errors="replace")


def _start(program: str, arguments: str, folder: Path, errors: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [Path(program).absolute() if os.sep in program else program, *arguments.split()],
        cwd=folder,
        env=os.environ | {"OPENSSL_CONF": "openssl.cnf"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=errors,
    )
