import json

from click.testing import CliRunner

from pqcity.algorithms import algorithms
from pqcity_crypto import ALGORITHMS


def run(*arguments, columns="80"):
    result = CliRunner().invoke(algorithms, arguments, env={"COLUMNS": columns})
    assert result.exit_code == 0
    return result.stdout


def test_json_has_every_row():
    rows = {row["name"]: row for row in json.loads(run("--json"))}
    assert list(rows) == [row.name for row in ALGORITHMS]
    assert "cryptography" in rows["ML-DSA-65"].pop("available")
    assert rows["ML-DSA-65"] == {
        "name": "ML-DSA-65",
        "kind": "signature",
        "family": "ML-DSA",
        "level": 3,
        "public_bytes": 1952,
        "secret_bytes": 4032,
        "output_bytes": 3309,
        "status": "standard",
        "reason": "FIPS 204.",
        "backends": ["native", "cryptography", "pycryptodome", "pqclean"],
        "remedy": "",
        "advisories": [],
    }
    assert [(found["id"], found["backend"]) for found in rows["HQC-128"]["advisories"]] == [
        ("CVE-2025-48946", "pqclean"),
        ("CVE-2025-52473", "pqclean"),
    ]


def test_a_narrow_terminal_shows_every_name_whole_with_its_reason():
    text = " ".join(run().split())
    for row in ALGORITHMS:
        assert f" {row.name} " in text
        assert f"{row.status}: {row.reason}" in text
        assert all(f"Advisory {advisory}" in text for advisory in row.advisories)


def test_what_is_missing_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("pqcity_crypto.row.installed", lambda backend: backend == "cryptography")
    text = " ".join(run().split())
    assert "Not installed: run `make lab`" in text
    assert "native, fn-dsa, hqc-kem: install Rust 1.85 or later" in text
