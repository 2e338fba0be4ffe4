"""Verifpal's verdicts on the models in core/models, and on their weakened copies.

Every query must hold. The search is bounded, so it finds attacks and proves nothing.
A failing test leaves its model in its temporary folder, to read the trace from.
"""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

pytestmark = [pytest.mark.optional, pytest.mark.timeout(300)]
MODELS = Path(__file__).parents[1] / "models"
WEAKENED = tomllib.loads((MODELS / "weakened.toml").read_text())


def broken_queries(text, folder):
    (path := folder / "model.vp").write_text(text)
    sessions = re.search(r"// Sessions: (\d)", text)[1]
    # With no network, since Verifpal looks for updates.
    offline = ["unshare", "--map-root-user", "--net", os.environ["VERIFPAL"]]
    command = [*offline, "verify", path, "--sessions", sessions, "--quiet", "--result-code"]
    code = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1]
    assert re.fullmatch(f"([a-z][01]){{{len(queries(text))}}}", code)
    return [number for number, verdict in enumerate(code[1::2], 1) if verdict == "1"]


def queries(text):
    return re.findall(r"^\t\w+\? .*", text, re.MULTILINE)


@pytest.mark.parametrize("model", sorted(path.stem for path in MODELS.glob("*.vp")))
def test_the_model(model, tmp_path):
    text = (MODELS / f"{model}.vp").read_text()
    assert model in WEAKENED
    assert broken_queries(text, tmp_path) == []


@pytest.mark.parametrize(("model", "flaw"), [(m, flaw) for m in WEAKENED for flaw in WEAKENED[m]])
def test_a_weakened_copy(model, flaw, tmp_path):
    text, weakened = (MODELS / f"{model}.vp").read_text(), WEAKENED[model][flaw]
    for pattern, replacement in weakened["edit"]:
        text, edits = re.subn(pattern, replacement, text)
        assert edits
    assert broken_queries(text, tmp_path) == weakened["breaks"] != []
