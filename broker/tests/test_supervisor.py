import subprocess
import sys
from contextlib import closing

from pqcity_broker.supervisor import Supervised, tied
from support.city import wait_for


def test_a_child_is_started_again_even_after_its_preparation_fails():
    lines, tries = [], []

    def prepare():
        tries.append(None)
        if len(tries) == 2:
            raise OSError("the disk is full")

    with closing(Supervised("echo", ["sh", "-c", "echo up >&2"], prepare, lines.append)):
        wait_for(lambda: len(lines) >= 2)
    assert lines[:2] == ["up", "up"] and len(tries) >= 3


def test_a_child_whose_parent_has_already_gone_does_not_run():
    command = tied(["echo", "it's $HOME"])
    assert subprocess.run(command, capture_output=True).stdout == b"it's $HOME\n"
    adopted = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    assert subprocess.run(adopted + command, capture_output=True).stdout == b""
