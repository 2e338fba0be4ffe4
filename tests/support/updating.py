"""Simulated nodes that run as the package's service would. The test plays the part of root."""

import os
import zipfile
from concurrent.futures import wait

import msgspec

from pqcity_core import machine
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_node.upkeep.updater import Updater
from pqcity_node.upkeep.versions.layout import Layout, Outcome, Trust
from pqcity_node.upkeep.versions.updates import Updates

from .signed_release import build_of
from .simulator import Node


def install(root, key, files, serial=1):
    """Puts the package's version 2.0.SERIAL under `root`, and pins the key if there is one."""
    layout = Layout("node", root)
    build = {machine.BUILD: msgspec.json.encode(build_of(serial))}
    for name, data in (files | build).items():
        (layout.package / name).parent.mkdir(parents=True, exist_ok=True)
        (layout.package / name).write_bytes(data)
    if key:
        layout.save_trust(Trust(key.secret.public.fingerprint.hex()))
    return layout


def alter_manifest(path, edit):
    return _alter(path, lambda name, data: edit(data) if name == "signed" else data)


def alter_files(path, edit):
    """`edit` takes each as it travels, compressed."""
    return _alter(path, lambda name, data: data if name == "signed" else edit(data))


def _alter(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: edit(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


class UpdatingNode(Node):
    """Root's files are in its folder too, so that a copy of that is an image of the card."""

    largest_frame = MAX_FRAME_BYTES

    def __init__(self, server, folder, key=None, files=None, **settings):
        self.layout, self.updater = install(folder / "root", key, files or {}), None
        super().__init__(server, folder, **{"mode": None} | settings)

    def restart(self):
        if self.updater:
            self.updater.close()
        super().restart()
        self.start_updater()

    def start_updater(self):
        self.updates = Updates(self.folder, self.layout, self.layout.package)
        self.updater = Updater(
            self.folder, self.updates, self.session, self.outbox, lambda: None, self.now
        )

    def poll(self, flush=False):
        fetches = self.fetches()
        return super().poll(flush) + fetches

    def fetches(self):
        self._await_work()
        fetch = self.updater.poll(self.now, self.largest_frame)
        if self._await_work():
            fetch += self.updater.poll(self.now, self.largest_frame)
        return fetch

    def receive(self, frame):
        super().receive(frame)
        self.updater.receive(frame, self.now)
        self._await_work()

    def _await_work(self):
        """Whether there was any. So a history is the same every time."""
        work = self.updater.fetcher and self.updater.fetcher.work
        return bool(work and wait([work]).done)

    def staged(self):
        return {path.read_bytes() for path in self.folder.glob("update/files/*")}

    def conclude(self, stage, reason=""):
        """As the helper ends a switch that the node has asked for."""
        manifest, request = self.updates.wanted, os.urandom(8).hex()
        outcome = Outcome(stage, manifest.version, reason, manifest.serial, 1, request)
        self.layout.save_outcome(outcome)
        if stage == "kept":
            build = msgspec.json.encode(build_of(manifest.serial))
            (self.layout.package / machine.BUILD).write_bytes(build)
        self.restart()
