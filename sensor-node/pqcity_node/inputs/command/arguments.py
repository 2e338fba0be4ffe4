"""What a command's arguments hold: files for the sandbox to grant, and secrets to hide."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, unquote

SHORTEST_SECRET = 4  # a shorter one is hidden only after a name such as --password
_SCRIPT_OPTION = re.compile(r"-[a-z]*c")  # of a shell or Python; the next argument is a program
_OPTION_NAME = re.compile(r"--[\w-]+(=|\Z)|-\w")


def files(command: Sequence[str]) -> list[str]:
    """The program, its script, and what further arguments name in a home folder. Elsewhere they
    are in sight already, or in /tmp, where the service must keep a writable one of its own."""
    paths = [word for word in command[:2] if re.match(r"\.{0,2}/", word)]
    for before, word in pairwise(command):
        if _SCRIPT_OPTION.fullmatch(before):
            paths += re.findall(r"(?<![\w./])/(?:home|root)/[^\s'\";|&<>()]+", word)
        elif found := re.fullmatch(r"(?:[-\w]+=)?(/(?:home|root)/.+)", word):
            paths.append(found[1])
    return paths


def secrets(command: Sequence[str], folder: Path) -> set[str]:
    """Any argument may be a password, so all are, but for options' names, files and hosts.

    Each comes with its parts, and in the forms in which programs quote it.
    """
    found = set()
    for value in _values(command):
        if not os.access(folder / value, os.F_OK):
            hosts = re.findall(r"(\w+)://(?:[^/]*@)?([^/:?]+)", value)
            parts = set(re.split(r"[\s=:&?@,/]", value)).difference(*hosts)
            found |= {value, value.partition(":")[2], *parts}
    return {form for one in found for form in forms(one) if len(form) >= SHORTEST_SECRET}


def _values(command: Sequence[str]) -> Iterator[str]:
    for before, word in pairwise(command):
        if _SCRIPT_OPTION.fullmatch(before) and " " in word:
            yield from _values_in_script(word)
        else:
            yield _without_option_name(word)


def _values_in_script(script: str) -> Iterator[str]:
    """Its other words are programs, and the messages that it prints."""
    words = script.split()
    with suppress(ValueError):
        words = shlex.split(script)
    for before, word in pairwise(["", *words]):
        if before.startswith("-") or word.startswith("-") or re.search(r"\S=\S|://", word):
            yield _without_option_name(word).rstrip(";")


def _without_option_name(word: str) -> str:
    name = _OPTION_NAME.match(word)
    return word[name.end() :] if name else word


def forms(secret: str) -> set[str]:
    escaped = repr(secret)[1:-1], json.dumps(secret)[1:-1], shlex.quote(secret)
    return {secret, *escaped, quote(secret, safe=""), unquote(secret)}
