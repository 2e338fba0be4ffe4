"""A mistake gets one line that names the cause and the remedy."""

import pytest

from support.city import pqcity, prepend

MISTAKES = {
    "server run --dir {empty}": "pqcity server init",
    "server init --dir {server}": "already holds a server",
    "server init --dir {empty} --host 0.0.0.0": "at which nodes reach",
    "server invite --dir {server} a/b": "cannot name a node",
    "server invite --dir {server} pi": "--replace",
    "server revoke --dir {server} nobody": "pqcity server nodes",
    "server run --dir {server} --workers 2": "PostgreSQL",
    "node run --dir {empty}": "pqcity node enroll",
    "node enroll --dir {empty} pqcity1-abc": "cut short",
    "node run --dir {node} --kem kyber768": "ML-KEM-768",
    "node run --dir {node} --signature dilithium3": "ML-DSA-65",
    "node run --dir {node} --kem falcon512": "not a kem",
    "node run --dir {node} --mode fast": "channel",
    "demo --source {empty}/absent.json": "absent.json",
    "nodes": "--help",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_on_the_command_line(server, tmp_path, line):
    places = {"server": server.folder, "node": server.enrol("pi").folder, "empty": tmp_path / "e"}
    done = pqcity(*line.format(**places).split(), check=False)
    assert (done.returncode > 0, done.stdout, done.stderr.count("\n")) == (True, "", 1)
    assert MISTAKES[line] in done.stderr


@pytest.mark.system
def test_a_typo_in_either_file_names_the_nearest_key(server):
    node = server.enrol("pi").folder
    prepend(node / "node.toml", 'signatur = "Falcon-512"')
    prepend(server.folder / "server.toml", "retention_day = 3")
    assert "'signature'" in pqcity("node", "run", "--dir", node, check=False).stderr
    assert "'retention_days'" in pqcity("server", "run", "--dir", server.folder, check=False).stderr
