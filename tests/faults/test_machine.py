"""Disks, locks and clocks."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from faults.feed import MODES, Feed, delivered
from faults.scale import MARKS, SEED, size
from pqcity_node.outbox import summarise
from pqcity_server.store import sqlite_path
from support.city import need, wait_for

pytestmark = MARKS
READINGS = size(1000, 5000)
SUDO = ["sudo", "-n"] * (os.geteuid() != 0)
YEAR = 365 * 86400


@contextmanager
def small_disk(folder):
    """Moves the folder's content onto a disk of 40 MB, mounted in its place."""
    content = folder.rename(folder.with_suffix(".content"))
    folder.mkdir()
    options = f"size=40m,uid={os.geteuid()},mode=700"
    mounted = subprocess.run([*SUDO, "mount", "-t", "tmpfs", "-o", options, "tmpfs", folder])
    need(mounted.returncode == 0, "the right to mount a tmpfs")
    try:
        shutil.copytree(content, folder, dirs_exist_ok=True)
        yield
    finally:
        subprocess.run([*SUDO, "umount", "--lazy", folder], check=True)


def fill(folder):
    with pytest.raises(OSError) as full, (folder / "ballast").open("wb", buffering=0) as file:
        for _ in range(20_000):
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def held_back(city, feeds):
    """Feeds the nodes while the server cannot write. What it lacks, they must still hold."""
    for feed in feeds:
        feed.add(READINGS)
    wait_for(lambda: all(summarise(f.folder).backlog == f.waiting() > 0 for f in feeds))
    return sum(feed.waiting() for feed in feeds)


def test_a_full_disk_on_the_server(city, conclude):
    with small_disk(city.folder):
        city.start()
        feeds = [Feed(city, mode).add(READINGS).start() for mode in MODES]
        held = 0
        for killed in (False, True):
            delivered(feeds)
            with closing(sqlite3.connect(sqlite_path(city.folder))) as db:  # leave no spare pages
                wait_for(lambda: not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            fill(city.folder)
            held += held_back(city, feeds)
            wait_for(lambda: not city.healthy())
            if killed:
                city.server.kill()
                city.server.wait()
            (city.folder / "ballast").unlink()
            if killed:
                city.start()
        assert "disk is full" in city.log("server")
        did = f"filled twice, once with a kill; the nodes held {held:,} readings meanwhile"
        conclude("Full disk, server", feeds, did)


def test_a_full_disk_on_the_node(city, conclude):
    city.start()
    feeds = [Feed(city, mode) for mode in MODES]
    with ExitStack() as stack:
        for feed in feeds:
            stack.enter_context(small_disk(feed.folder))
            feed.add(100).start()
        delivered(feeds)
        city.stop()
        held_back(city, feeds)
        for feed in feeds:
            fill(feed.folder)
            feed.add(READINGS)
        wait_for(lambda: all("is full" in city.log(feed.name) for feed in feeds))
        city.start()
        wait_for(lambda: all(feed.waiting() == READINGS for feed in feeds))
        feeds[0].kill()
        for feed in feeds:
            (feed.folder / "ballast").unlink()
        feeds[0].start()
        did = f"a backlog of {2 * READINGS:,} left the full disks while capture waited; one kill"
        conclude("Full disk, node", feeds, did)


def test_a_locked_database(city, conclude):
    city.start()
    feeds = [Feed(city, mode).add(100).start() for mode in MODES]
    delivered(feeds)
    with closing(sqlite3.connect(sqlite_path(city.folder), isolation_level=None)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        began, held = time.monotonic(), held_back(city, feeds)
        wait_for(lambda: city.log("server").count("locked") >= size(1, 2))
        assert sum(summarise(feed.folder).backlog for feed in feeds) == held == 2 * READINGS
        did = f"locked for {time.monotonic() - began:.0f} s; the nodes held {held:,} readings"
    conclude("Locked database", feeds, did)


class Clock:
    """The time of day, for processes started under `faked`. Their monotonic clock stays true."""

    def __init__(self, path, now):
        self.path = path
        self.set(now)

    def set(self, now):
        self.path.with_suffix(".new").write_text(f"{now - time.time():+.0f}\n")
        self.path.with_suffix(".new").replace(self.path)

    @contextmanager
    def faked(self):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        need(library, "libfaketime")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library))
            patch.setenv("FAKETIME_TIMESTAMP_FILE", str(self.path))
            for switch in ("FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"):
                patch.setenv(switch, "1")
            patch.setenv("FAKETIME_FORCE_MONOTONIC_FIX", "0")  # it ends every timed wait at once
            yield


def test_clocks_that_jump(city, conclude):
    rng, now = random.Random(SEED), time.time()
    ours, theirs = Clock(city.root / "server.clock", now), Clock(city.root / "node.clock", 100)
    with ours.faked():
        city.start()
    feeds = [Feed(city, mode, "heartbeat_interval = 0.3") for mode in MODES]
    with theirs.faked():
        for feed in feeds:
            feed.add(200).start()

    def offsets_are(wanted):
        offsets = [offset for (offset,) in city.rows("SELECT clock_offset FROM nodes")]
        return all(offset is not None and abs(offset - wanted) < 3600 for offset in offsets)

    wait_for(lambda: offsets_are(100 - now))
    times = [now + 30 * YEAR, 100, *(rng.uniform(100, now + 70 * YEAR) for _ in range(size(0, 8)))]
    for when in times:
        for feed in feeds:
            feed.add(200)
        theirs.set(when)
        wait_for(lambda when=when: offsets_are(when - now))
    for when in (jumps := (now + YEAR, 100, now)):
        for feed in feeds:
            feed.add(200)
        ours.set(when)
        wait_for(lambda when=when: offsets_are(times[-1] - when))
        delivered(feeds)
    did = (
        f"nodes started in 1970 and jumped {len(times)} times; the server jumped {len(jumps)} "
        "times: a year on, to 1970 and back"
    )
    conclude("Clocks", feeds, did)
