"""The manual: its links lead somewhere, and its commands and settings are valid."""

import re
from pathlib import Path

import click
import pytest

from pqcity.main import pqcity
from pqcity_gateway import config as gateway_config
from pqcity_node.settings import config as node_config
from pqcity_server import config as server_config
from support.manual import MANUAL, README, ROOT, blocks, commands, prose

PAGES = [*MANUAL, *sorted(ROOT.glob("results/*.md"))]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 28_000


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(README)} >= set(MANUAL) - {README}


def subcommand(command, name):
    return command.get_command(click.Context(command), name)


@pytest.mark.parametrize(
    "arguments",
    [each for page in PAGES for block in blocks(page, "sh") for each in commands(block)],
    ids=" ".join,
)
def test_a_command_parses(arguments, monkeypatch, tmp_path):
    monkeypatch.setenv("PQCITY_DIR", str(tmp_path))
    for kind in (click.File, click.Path):  # the files that examples name do not exist
        monkeypatch.setattr(kind, "convert", lambda _, name, *__: tmp_path / Path(name).name)
    command, rest = pqcity, list(arguments)
    while isinstance(command, click.Group):
        command = subcommand(command, rest.pop(0))
        assert command, "there is no such command"
    command.make_context("pqcity", rest)


def test_help_lists_each_command_with_a_whole_sentence():
    for group in (pqcity, *(subcommand(pqcity, n) for n in ("server", "node", "gateway", "bench"))):
        assert not re.findall(r"^  \w.*\.\.\.$", group.get_help(click.Context(group)), re.MULTILINE)


def file_meant(page, text):
    if page.name == "gateway.md":
        return gateway_config
    is_for_node = re.search(r"^(\[\[source\]\]|remote_settings)", text, re.MULTILINE)
    return node_config if is_for_node else server_config


@pytest.mark.parametrize(
    ("page", "text"),
    [
        pytest.param(page, text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, "toml"), 1)
    ],
)
def test_settings_load(page, text, tmp_path):
    config = file_meant(page, text)
    (tmp_path / config.FILE).write_text(text)
    config.load(tmp_path)
