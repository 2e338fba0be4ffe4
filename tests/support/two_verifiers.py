"""Gives the same proofs to `pqcity verify` and to the proof page's verifier, under Node.js."""

import json
import shutil
import subprocess
from itertools import islice
from operator import itemgetter
from pathlib import Path
from tempfile import NamedTemporaryFile

from click.testing import CliRunner

from pqcity.verify import verify
from pqcity_core.errors import PqcityError
from pqcity_core.tabular import timestamp
from pqcity_crypto import CryptoError

from .city import need

SCRIPT = Path(__file__).resolve().parents[2] / "server/browser/tests/verify_lines.js"
TIMES = "time", "received", "revoked", "countersigned", "since", "until", "as_of"
REFUSED = 1


def by_the_command(proof, root):
    """Its exit status, and what it printed or why it refused."""
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(proof)
        done = CliRunner().invoke(verify, [file.name, "--root", root.hex()])
    if isinstance(done.exception, PqcityError | CryptoError):
        return REFUSED, str(done.exception).partition(": ")[2]
    if not done.stdout:
        return "crash", repr(done.exception)
    shown = json.loads(done.stdout, parse_int=float, parse_constant=lambda name: {"float": name})
    if "complete" not in shown:  # the one reading's members stand at the top as well
        shown = {name: shown[name] for name in ("countersigned", "algorithms", "readings")}
    return done.exit_code, shown


def by_the_page(cases):
    need(node := shutil.which("node"), "Node.js")
    lines = "".join(f"{root.hex()} {proof.hex()}\n" for proof, root in cases)
    output = subprocess.check_output([node, SCRIPT], input=lines.encode())
    return [
        json.loads(line, parse_int=float, object_hook=_as_printed) for line in output.splitlines()
    ]


def _as_printed(members):
    for name in TIMES:
        if members.get(name) is not None:
            members[name] = timestamp(members[name])
    if "json" in members:
        members["json"] = bytes.fromhex(members["json"]).decode(errors="backslashreplace")
    return members


def verdicts(cases):
    """`cases` maps names to a proof and a fingerprint. Both must give the same for each, and this
    returns the exit statuses, with "lacks" where the page says that it lacks an algorithm."""
    found, differences = {}, []
    for (name, case), page in zip(cases.items(), by_the_page(cases.values()), strict=True):
        command, found[name] = by_the_command(*case), page[0]
        if "crash" in (page[0], command[0]) or page[0] not in ("lacks", command[0]):
            differences.append(f"{name}: page {_brief(*page)}; command {_brief(*command)}")
        elif page[0] in (0, 3) and page[1] != command[1]:
            for shown in page[1], command[1]:  # so that one wrong time makes one difference
                shown["readings"].sort(key=itemgetter("sequence", "position"))
            differences.append(f"{name}: {[*islice(_differences(page[1], command[1]), 20)]}")
    assert not differences, "\n".join([f"{len(differences)} of {len(cases)} differ:", *differences])
    return found


def _differences(page, command, where=""):
    if type(page) is type(command) and isinstance(page, list | dict) and len(page) == len(command):
        where = page.get("json", where)[:70] if isinstance(page, dict) else where
        for key in page if isinstance(page, dict) else range(len(page)):
            yield from _differences(page[key], command[key], f"{where}/{key}")
    elif page != command:
        yield f"{where}: page {page!r:.80}, command {command!r:.80}"


def _brief(status, output):
    return f"{status}, {output:.80}" if isinstance(output, str) else status
