"""What the commands say on a machine that is a gateway, or has kept an update."""

from functools import partial
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

import pqcity_node
from pqcity.main import pqcity
from pqcity_core import machine
from pqcity_core.errors import PqcityError
from pqcity_node.upkeep.versions import layout
from support.signed_release import build_of


@pytest.mark.parametrize("role", ["gateway", "node"])
def test_advice_names_the_role_that_was_run(tmp_path, role):
    with pytest.raises(PqcityError, match=f"`pqcity {role} enroll"):
        CliRunner().invoke(pqcity, [role, "status", f"--dir={tmp_path}"], catch_exceptions=False)


def test_no_message_of_the_node_has_its_role_written_in():
    files = Path(pqcity_node.__file__).parent.rglob("*.py")
    lines = (line for file in files for line in file.read_text().splitlines())
    assert not [line for line in lines if "pqcity node " in line and '"""' not in line]


def test_the_version_names_a_kept_update(tmp_path, monkeypatch):
    kept = layout.Layout("node", tmp_path).current / machine.BUILD
    kept.parent.mkdir(parents=True)
    kept.write_bytes(msgspec.json.encode(build_of(2)))
    monkeypatch.setattr(layout, "Layout", partial(layout.Layout, root=tmp_path))
    monkeypatch.setattr(machine, "build", lambda: build_of(1))
    monkeypatch.setattr(machine, "version", lambda: "2.0.1")
    assert CliRunner().invoke(pqcity, "--version").stdout.splitlines() == [
        "pqcity, version 2.0.1",
        "pqcity node, version 2.0.2, from an update",
    ]
