"""Releases that differ from the real package by a few lines, and their roll-out to one Pi."""

import os
import re
import zipfile
from contextlib import closing

import msgspec
from msgspec import structs

from pqcity_core import machine
from pqcity_core.disk import release_file
from pqcity_core.disk.package_file import PackageFile
from pqcity_core.disk.release_file import Content
from pqcity_server.control.updates import shelf

from .pi_world import PACKAGE
from .signed_release import new_key

PROBATION = 30
NODE_CODE = "packages/pqcity_node/"
# Each is added to the end of a module. A wait for a file in /run ends with the power.
HOLD = """
import os as _os, time as _time
def _hold(name):
    while _os.path.exists("/run/hold-" + name):
        _time.sleep(1)
"""
CRASHES = {"run.py": "raise RuntimeError('a slip of the pen')"}
HANGS = {
    "upkeep/versions/health_answer.py": """
_answers = [answer] * 3
def answer(node):
    return _answers.pop()(node) if _answers else time.sleep(10**6)
"""
}
SENDS_NOTHING = {"service.py": "Service._send = lambda *_: None"}
BREAKS_A_SOURCE = {"inputs/sensorthings/poller.py": "Poller.run = None"}
SLOW_TO_CHECK = {
    "upkeep/versions/helper.py": HOLD
    + """
if _os.path.exists("/run/hold-check"):
    open("/run/hold-check", "w").write("reached")
_hold("check")
"""
}


def new_format(*columns):
    """One migration for each. The last can be held before it commits."""
    scripts = [f"ALTER TABLE source ADD COLUMN {column} TEXT" for column in columns]
    return {
        "outbox/file.py": f"""{HOLD}
MIGRATIONS += {scripts}
def _statements(script, plain=sqlite.statements):
    yield from plain(script)
    if script == MIGRATIONS[-1]:
        _hold("migration")
sqlite.statements = _statements
"""
    }


class Releases:
    def __init__(self, city, node):
        self.city, self.node, self.package = city, node, PackageFile(PACKAGE)
        self.key, self.count = new_key("ML-DSA-87"), 0
        self._settings = city.toml.read_text()

    def make(self, lines=None, *, ballast=0, key=None, **changes):
        """Returns its version and its file. `changes` are to what it says of itself."""
        self.count += 1
        old, lines = self.package.build, lines or {}
        version, serial = f"9.{self.count}", old.serial + self.count
        build = structs.replace(old, **{"version": version, "serial": serial} | changes)
        files = {content.path: content for content in self.package.contents}
        files[machine.BUILD] = Content(machine.BUILD, msgspec.json.encode(build))
        for name, text in lines.items():
            path, data, _ = files[NODE_CODE + name]
            files[path] = Content(path, data + text.encode())
        if ballast:
            files["ballast"] = Content("ballast", os.urandom(ballast))
        path, links = self.city.root / "next.release", self.package.links
        release_file.write(
            path, build, files.values(), links, key or self.key, probation=PROBATION, level=1
        )
        return version, path

    def roll_out(self, lines=None, **how):
        """As an operator does. Returns its version."""
        version, path = self.make(lines, **how)
        self.city.command("update", "add", path)
        return self._order(version)

    def offer_unchecked(self, spoil=lambda name, data: data, **how):
        """As a stolen server does. `spoil` may change each member of the release's file."""
        version, path = self.make(**how)
        target = shelf.path_of(self.city.folder, version, self.package.build.architecture)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".spoilt")
        with closing(zipfile.ZipFile(path)) as whole, zipfile.ZipFile(draft, "w") as spoilt:
            for name in whole.namelist():
                spoilt.writestr(name, spoil(name, whole.read(name)))
        draft.replace(target)
        return self._order(version)

    def state(self, version):
        """The node's, with its reason, as the server shows them."""
        query = (
            "SELECT update_state, update_reason FROM nodes WHERE node = ? AND update_version = ?"
        )
        return next(iter(self.city.rows(query, self.node, version)), (None, None))

    def await_end(self, pi, version, state, reason=""):
        pi.until(lambda: self.state(version)[0] in (state, "updated", "returned", "refused"), 0.5)
        assert self.state(version)[0] == state, self.state(version)
        pi.until(lambda: not reason or self.state(version)[1], 0.5)  # which only a channel carries
        assert re.search(reason, self.state(version)[1] or ""), self.state(version)

    def _order(self, version):
        section = f'[[node]]\nmatch = "*"\nversion = "{version}"\n'
        section += "heartbeat_interval = 10\nflush_interval = 1\n"
        (draft := self.city.toml.with_suffix(".new")).write_text(self._settings + section)
        draft.replace(self.city.toml)
        return version
