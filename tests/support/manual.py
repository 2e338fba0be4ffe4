"""The examples in the manual's pages, as tests need them."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = [README, *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for name, text in _FENCE.findall(page.read_text()) if name == language]


def prose(page):
    return _FENCE.sub("", page.read_text())


def commands(script):
    """The arguments of each `pqcity` command in a block of shell."""
    lines = script.replace("\\\n", " ").splitlines()
    found = []
    for words in (shlex.split(line, comments=True) for line in lines):
        names = [Path(word).name for word in words]
        if "pqcity" in names and "postgres" not in names:  # where it names a role
            arguments = words[names.index("pqcity") + 1 :]
            found.append(list(takewhile(lambda word: word not in ("&", ">", "<", "|"), arguments)))
    return found
