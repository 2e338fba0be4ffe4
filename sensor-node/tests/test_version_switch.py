"""The helper, on real folders, with a simulated service and clock. `make test-pi` has systemd."""

import errno
import os
import shutil
import socket
from contextlib import closing

import msgspec
import pytest
from msgspec import structs

from pqcity_core import machine
from pqcity_core.disk.release_file import ReleaseFile
from pqcity_core.protocol.release import ReleaseRefused
from pqcity_node.inputs.csv_log import CsvInput
from pqcity_node.inputs.threads import SourceThreads
from pqcity_node.readings.redaction import redact
from pqcity_node.upkeep.versions import helper, pinning, probation, staging, updates
from pqcity_node.upkeep.versions.health import Health, regression
from pqcity_node.upkeep.versions.layout import Layout, Stage, Trust
from pqcity_node.upkeep.versions.updates import Updates
from support.captured import Captured
from support.signed_release import build_of, new_key, new_secret, write_release

KEY, STRANGER = new_key(), new_key()
SAME = {"bin/python": b"#!/bin/sh\n", "packages/same.py": b"SAME = 1\n"}
WELL = {"has_receipt": True, "sources": ["well", "ill"], "errors": {"ill": "404"}}


def tree(serial, **build):
    about = msgspec.json.encode(build_of(serial, **build))
    return SAME | {machine.BUILD: about, "packages/changed.py": b"SERIAL = %d\n" % serial}


def pin_of(key):
    return key.secret.public.fingerprint.hex()


class Machine:
    """It stands in for the helper's `Unit`, and for `time`."""

    def __init__(self, root):
        self.root, self.layout, self.folder = root, Layout("node", root), root / "state"
        self.now, self.process, self.killed = 0, 0, False
        self.on_probation = lambda seconds: {}  # changes to `WELL`, or the state of a silent one
        self.folder.mkdir()
        (root / "run").mkdir()
        self.install(1, release_key=pin_of(KEY))

    def install(self, serial, typed=None, **build):
        shutil.rmtree(self.layout.package, ignore_errors=True)
        for name, data in tree(serial, **build).items():
            (path := self.layout.package / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "chown", lambda *_: None)
            pinning.prepare(self.layout, 0, typed)
        self.restart()

    def release(self, serial, key=KEY, files=None, **how):
        path = write_release(
            self.root / "release", key, serial, tree(serial) | (files or {}), **how
        )
        return closing(ReleaseFile(path))

    def stage(self, *what, **how):
        """Returns the paths of the files that were fetched."""
        folder = self.updates.staging()
        with self.release(*what, **how) as release:
            manifest, missing = folder.begin(release.signed())
            for file in missing:
                assert folder.add(file, release.packed(file.hash, 0, file.packed_size))
        self.updates.switch(manifest)
        return {file.path for file in missing}

    def run_helper(self):
        """Returns the serial that then runs, and the outcome's stage and reason."""
        self.layout.probation.parent.mkdir()
        try:
            helper.switch(self.layout, self.folder, self)
        finally:
            shutil.rmtree(self.layout.probation.parent)
        outcome = self.updates.outcome()
        return self.updates.build.serial, outcome and outcome.stage, outcome and outcome.reason

    def folders(self):
        return [path.name for path in self.layout.folder.glob("[0-9]*")]

    def restart(self, seconds=0):
        link = self.layout.probation
        home = link.resolve() if link.exists() else self.layout.kept()
        self.updates, self.began = Updates(self.folder, self.layout, home), self.now
        self.process += 1

    def _changes(self):
        return self.on_probation(self.now - self.began) if self.updates.on_probation else {}

    def health(self):
        if "ActiveState" in (changes := self._changes()):
            return None
        wish = self.updates.request, self.updates.wanted.serial if self.updates.wanted else 0
        health = Health(self.updates.build.serial, self.process, *wish, steady=["well"], **WELL)
        return structs.replace(health, **{"idle": {"well": 1}} | changes)

    def state(self):
        usual = {"SubState": "running", "MainPID": str(self.process), "InvocationID": "1"}
        return usual | {"ActiveState": "active"} | self._changes()

    def last_words(self, invocation):
        return "KeyError: \x1b[2J" + "x" * 1000

    def kill(self):
        self.killed = True

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def pi(tmp_path, monkeypatch):
    monkeypatch.setattr(probation, "time", pi := Machine(tmp_path))
    monkeypatch.setattr(os, "sync", lambda: None)
    return pi


def test_a_good_release_shares_what_is_unchanged_and_is_kept_after_its_probation(pi):
    assert pi.stage(2, links={"lib": "packages"}) == {machine.BUILD, "packages/changed.py"}
    assert pi.run_helper() == (2, Stage.KEPT, "") and pi.now == 600
    assert not pi.updates.on_probation
    assert (pi.layout.current / "lib/changed.py").read_bytes() == b"SERIAL = 2\n"
    assert (pi.layout.current / "packages/same.py").samefile(pi.layout.package / "packages/same.py")
    assert len([*pi.layout.current.glob("packages/__pycache__/*")]) == 2
    pi.stage(3)
    assert pi.run_helper() == (3, Stage.KEPT, "") and pi.folders() == ["3"]


def test_a_version_is_copied_where_it_cannot_be_linked(pi, monkeypatch):
    def link(*_, **__):
        raise OSError(errno.EXDEV, "")

    monkeypatch.setattr(os, "link", link)
    pi.stage(2)
    assert pi.run_helper() == (2, Stage.KEPT, "")
    assert (pi.layout.current / "packages/same.py").read_bytes() == SAME["packages/same.py"]


CRASHED = {"ActiveState": "activating", "SubState": "auto-restart", "MainPID": "0"}
BAD = {
    "crashes at once": (0, CRASHED, "It crashed. KeyError:  [2Jxxx"),
    "crashes late": (590, CRASHED, "It crashed."),
    "never starts": (0, {"ActiveState": "activating"}, "It hung as it started."),
    "hangs": (100, {"ActiveState": "active"}, "It hung."),
    "no receipt": (0, {"has_receipt": False, "link_problem": "Refused."}, "the server. Refused."),
    "rejected": (0, {"rejected": 1}, "The server rejected"),
    "a source fails": (100, {"errors": {"well": "TypeError"}}, "well worked before, and failed"),
    "a source is gone": (0, {"sources": ["ill"]}, "did not run the source well"),
    "a source is silent": (0, {"idle": {}}, "well gave readings before"),
}


@pytest.mark.parametrize("case", BAD)
def test_the_old_version_returns_and_says_why(pi, case):
    after, changes, words = BAD[case]
    pi.on_probation = lambda seconds: changes if seconds >= after else {}
    pi.stage(2)
    serial, stage, reason = pi.run_helper()
    assert (serial, stage, pi.folders()) == (1, Stage.RETURNED, [])
    assert words in reason and len(reason) <= 300 and pi.killed == ("hung" in words)


def test_a_crashs_last_line_loses_its_secrets_before_it_is_cut(pi):
    secret = "correct horse battery staple"
    pi.last_words = lambda invocation: "x" * 270 + f" {secret} was refused"
    pi.on_probation = lambda seconds: CRASHED
    pi.stage(2)
    pi.run_helper()
    pi.updates.hide = lambda text: redact(text, [secret])
    assert pi.updates.outcome().reason.endswith("x *** was refused")


def test_a_source_that_fails_now_and_then_takes_no_version_back(pi):
    pi.on_probation = lambda seconds: {"errors": {"well": "503"}} if seconds % 200 > 50 else {}
    pi.stage(2)
    assert pi.run_helper() == (2, Stage.KEPT, "")


def test_a_probation_that_is_cut_short_is_tried_once_more(pi):
    def power_cut(seconds):
        raise KeyboardInterrupt

    for expected in (Stage.POSTPONED, Stage.RETURNED):
        pi.on_probation = power_cut
        pi.stage(2)
        with pytest.raises(KeyboardInterrupt):
            pi.run_helper()
        assert (pi.updates.build.serial, pi.updates.outcome().stage) == (1, expected)
    pi.on_probation = lambda seconds: {"ActiveState": "inactive", "MainPID": "0"}
    pi.stage(3)
    assert pi.run_helper()[:2] == (1, Stage.POSTPONED)


def test_a_probation_is_known_as_one_behind_a_linked_folder(pi):
    (pi.root / "var").symlink_to((pi.root / "var").rename(pi.root / "ssd"))
    pi.on_probation = lambda seconds: {"has_receipt": False}
    pi.stage(2)
    assert pi.run_helper()[:2] == (1, Stage.RETURNED)


def test_a_key_that_is_pinned_during_a_probation_stops_the_release(pi):
    pi.on_probation = lambda seconds: pi.layout.save_trust(Trust(pin_of(STRANGER))) or {}
    pi.stage(2)
    assert pi.run_helper()[:2] == (1, Stage.REFUSED) and not pi.folders()


def test_rejections_that_began_before_take_no_version_back():
    health = Health(1, 1, has_receipt=True, rejected=3)
    assert regression(health, health, 600) is None


def test_a_version_on_probation_ends_itself_when_no_helper_watches(pi):
    def look(seconds):
        trying.append(pi.updates)
        assert pi.updates.tick(pi.now)
        return {"has_receipt": False}

    trying, pi.on_probation = [], look
    pi.stage(2)
    pi.run_helper()
    assert not trying[0].tick(pi.now + 60) and pi.updates.tick(pi.now + 60)


def replace_manifest(pi, path, *what, **how):
    with pi.release(*what, **how) as release:
        (path.parent.parent / "signed").write_bytes(release.signed())


def link_to_a_true_copy(pi, path):
    path.symlink_to(path.rename(pi.root / "elsewhere"))


TAMPERED = {
    "a file": (lambda pi, path: path.write_bytes(path.read_bytes()[::-1]), "altered"),
    "a longer file": (lambda pi, path: path.write_bytes(path.read_bytes() + b"\n"), "altered"),
    "no file": (lambda pi, path: path.unlink(), "lacks"),
    "a link": (link_to_a_true_copy, "lacks"),
    "a linked folder": (lambda pi, path: link_to_a_true_copy(pi, path.parent), "lacks"),
    "a pipe": (lambda pi, path: path.unlink() or os.mkfifo(path), "lacks"),
    "another key": (lambda pi, path: replace_manifest(pi, path, 2, STRANGER), "not signed by"),
    "an old release": (lambda pi, path: replace_manifest(pi, path, 1), "not newer"),
    "for armhf": (lambda pi, path: replace_manifest(pi, path, 2, architecture="armhf"), "armhf"),
}


@pytest.mark.parametrize("case", TAMPERED)
def test_the_helper_trusts_nothing_that_the_service_staged(pi, case):
    tamper, words = TAMPERED[case]
    pi.stage(2)
    tamper(pi, next(pi.folder.glob("update/files/*")))
    process, (serial, stage, reason) = pi.process, pi.run_helper()
    assert (serial, stage, pi.process, pi.folders()) == (1, Stage.REFUSED, process, [])
    assert words in reason


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"bin/python": b"#!/bin/sh\necho No module >&2; exit 1"}, "later update. No module"),
        ({machine.BUILD: tree(1)[machine.BUILD]}, "disagrees with its manifest"),
    ],
)
def test_a_signed_release_is_refused_if_no_other_could_safely_follow(pi, files, words):
    pi.stage(2, files=files)
    serial, stage, reason = pi.run_helper()
    assert (serial, stage) == (1, Stage.REFUSED) and words in reason


def test_a_full_disk_is_refused_by_the_helper_and_by_the_service(pi, monkeypatch):
    pi.stage(2)
    monkeypatch.setattr(staging, "SPARE_BYTES", 10**18)
    assert pi.run_helper()[2].startswith("The disk is too full") and not pi.folders()
    with pytest.raises(ReleaseRefused, match="too full"):
        pi.stage(3)


def test_nothing_happens_without_a_wish(pi):
    pi.stage(2)
    pi.updates.switch(None)
    assert pi.run_helper() == (1, None, None)


def test_the_service_rings_until_it_gives_the_helper_up(pi, monkeypatch):
    monkeypatch.chdir(pi.root)
    pi.layout.helper_socket = "bell"  # a socket's path must be short
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as bell:
        bell.bind("bell")
        pi.stage(2)
        for now in range(300):
            pi.updates.tick(now)
        assert [bell.recv(9, socket.MSG_DONTWAIT) for _ in range(updates.MAX_CALLS)]
        with pytest.raises(BlockingIOError):
            bell.recv(9, socket.MSG_DONTWAIT)
    assert "gave no verdict" in pi.updates.outcome().reason


def test_a_replaced_key_stays_replaced_though_it_is_pinned_again(pi):
    pi.stage(2, successor := KEY.replaced_by(new_secret()))
    pi.run_helper()
    for typed in (None, pin_of(KEY)):
        pi.install(1, typed, release_key=pin_of(KEY))
        with pytest.raises(ReleaseRefused, match="not signed by"):
            pi.stage(3)
    assert pi.stage(3, successor)


def test_a_key_that_was_typed_outlasts_the_packages(pi):
    pi.install(2)
    assert pi.layout.trust().key == pin_of(KEY)
    pi.install(2, typed=pin_of(STRANGER))
    pi.install(3, release_key=pin_of(KEY))
    assert pi.layout.trust().key == pin_of(STRANGER)


def test_a_node_with_no_key_says_so(pi):
    (pi.layout.folder / "trust.json").unlink()
    assert "No release key is pinned" in pi.updates.obstacle()
    with pytest.raises(ReleaseRefused, match="No release key is pinned"):
        pi.stage(2)


def test_the_newer_of_the_package_and_the_release_runs(pi):
    pi.stage(5)
    pi.run_helper()
    pi.install(4)
    assert (pi.updates.build.serial, pi.folders()) == (5, ["5"])
    pi.install(6)
    assert (pi.updates.build.serial, pi.folders(), pi.updates.outcome()) == (6, [], None)


@pytest.mark.parametrize("name", ["allow", "clock", "added", "added (series)"])
def test_what_the_server_changes_during_a_probation_takes_no_version_back(name):
    before = Health(1, 1, has_receipt=True, sources=["well"])
    after = Health(2, 2, has_receipt=True, sources=["added", "well"], errors={name: "It fails."})
    assert regression(before, after, 600) is None
    after.errors["well"] = "It fails."
    assert regression(before, after, 600) == "well worked before, and failed: It fails."


@pytest.mark.parametrize("captured_as", ["gone", "gone#2", "file-0a-1b"])
def test_a_source_that_the_settings_remove_takes_no_version_back(captured_as):
    before = Health(1, 1, has_receipt=True, sources=["gone", "well"], steady=[captured_as, "well"])
    after = Health(2, 2, has_receipt=True, sources=["well"], idle={"well": 1})
    assert regression(before, after, 600) == "It did not run the source gone."
    after = structs.replace(after, changed=["gone"])
    assert regression(before, after, 600) is None
    after.idle.clear()
    assert regression(before, after, 600) == "well gave readings before, and stopped."


def test_a_source_that_the_settings_edit_takes_no_version_back():
    before = Health(1, 1, has_receipt=True, sources=["well"], steady=["well"])
    after = structs.replace(before, errors={"well": "404"}, changed=["well"])
    assert regression(before, after, 600) is None


def test_the_service_knows_which_sources_its_settings_have_changed(tmp_path):
    well, gone = (CsvInput(path=f"{name}.csv", name=name) for name in ("well", "gone"))
    threads = SourceThreads(tmp_path, [], [well, gone])
    with closing(Captured(tmp_path)) as outbox, closing(threads):
        threads.start(outbox, False, lambda: None, lambda: True)
        threads.apply(threads.plan([well]))
    assert threads.changed == {"gone"}
