"""Grafana expands `$` in what it is provisioned with. Each value must come out as it went in."""

import json
import os
import re
from pathlib import Path

import pytest

from support.city import pqcity


def as_grafana_reads(value):
    """It splits at `$$`, and in each part reads `$__file{}` and then drops unset variables."""

    def expand(part):
        part = re.sub(r"\$__file\{([^}]+)\}", lambda m: Path(m[1]).read_text().strip(), part)
        return re.sub(r"\$(\{[^}]*\}|[*#$@!?0-9-]|\w+)", "", part)

    return "$".join(map(expand, value.split("$$")))


def provision(folder, password_file, check=True):
    (folder / "server.toml").write_text('database = "postgresql://me@db/ci$ty"')
    flags = "--out", folder / "o$ut", "--user", "re$ader", "--password-file", password_file
    return pqcity("server", "grafana", "--dir", folder, *flags, check=check)


@pytest.mark.parametrize(
    ("name", "password", "copied"),
    [("se$cret", "plain", False), ("secret", "Pa$sw0rd$$${HOME}$", True), ("{a}", "plain", True)],
)
def test_every_value_survives_and_a_copied_password_stays_private(tmp_path, name, password, copied):
    (secret := tmp_path / name).write_text(password + "\n")
    secret.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(secret, 0, 472)
    provision(tmp_path, secret)
    written = tmp_path / "o$ut/datasources/pqcity.yaml"
    (source,) = json.loads(written.read_text())["datasources"]
    values = source["secureJsonData"]["password"], source["user"], source["jsonData"]["database"]
    assert list(map(as_grafana_reads, values)) == [password, "re$ader", "ci$ty"]
    assert values[0].startswith("$__file{") != copied
    assert written.stat().st_mode & 0o777 == (0o640 if copied else 0o644)
    assert not copied or written.stat().st_gid == secret.stat().st_gid


def test_a_password_is_not_copied_to_where_everybody_can_read_it(tmp_path):
    (secret := tmp_path / "secret").write_text("Pa$sw0rd")
    secret.chmod(0o644)
    done = provision(tmp_path, secret, check=False)
    assert "mode 640" in done.stderr and "sw0rd" not in done.stderr
    assert not (tmp_path / "o$ut").exists()
