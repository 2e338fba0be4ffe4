"""A Pi takes signed releases from its server, under a real systemd: `make test-pi`.

The tests run in order and build on each other. Readings arrive throughout, and after each test the
server must hold every one of them, once.
"""

import time

import msgspec
import pytest
import zstandard

from pqcity_core.disk import release_file
from pqcity_node.outbox.file import MIGRATIONS
from pqcity_node.upkeep import updater
from support import pi_releases as faults
from support.pi import LOGS
from support.pi_releases import Releases, new_format
from support.pi_world import INSTALL, NODE, PACKAGE
from support.signed_release import new_secret

pytestmark = [pytest.mark.optional, pytest.mark.timeout(3600)]
NAME, STATE, VERSIONS = "north-3", f"/var/lib/{NODE}", "/var/lib/pqcity-versions/node"
IN_1970 = 3600


@pytest.fixture(scope="class")
def releases(world, pi):
    token = world.root / "pqcity-token.txt"
    token.write_text(world.city.invite(NAME).text())
    pi.copy_to_boot_partition(token)
    pi.boot().running(NODE)
    return Releases(world.city, NAME)


@pytest.fixture(autouse=True)
def no_reading_is_lost_or_doubled(world, pi, releases):
    world.add(20)
    yield
    pi.until(lambda: world.stored(NAME) >= len(world.source.rows), 0.5)
    world.assert_stored_once(NAME)


def wait_until(pi, test):
    """On the Pi itself, which notices sooner than a new login would."""
    pi.run(f"sudo sh -c 'until {test}; do sleep 0.5; done'")


def runs(pi):
    """The folder of the version that the service runs, once no helper is at work."""
    wait_until(pi, f"[ ! -e /run/{NODE}-update ]")
    python = pi.run(f"sudo cat /proc/{pi.running(NODE)}/cmdline").partition("\0")[0]
    return python.removesuffix("/bin/python")


def folder_of(releases, version):
    return f"{VERSIONS}/{releases.package.build.serial + int(version.partition('.')[2])}"


def formats_added(pi):
    read = f"sqlite3.connect('{STATE}/outbox.db').execute('PRAGMA user_version').fetchone()"
    found = pi.run(f'sudo -u {NODE} python3 -Sc "import sqlite3; print(*{read})"')
    return int(found) - len(MIGRATIONS)


def renew_allowance(pi):
    """A node starts only ten downloads at once, and these tests offer more."""
    forget = f"rm -f {STATE}/{updater.FILE}"
    pi.run(f"sudo sh -c 'systemctl stop {NODE}; {forget}; systemctl start {NODE}'")


def note_memory(pi):
    """Of the service, the helper and the new version's helper, while all three run."""
    processes = f"$(cat $(find /sys/fs/cgroup -path '*/{NODE}*.service/cgroup.procs') | sort -un)"
    wait_until(pi, "[ -s /run/hold-check ]")
    peaks = pi.run(f"for pid in {processes}; do grep VmHWM /proc/$pid/status; done")
    (LOGS / "update-memory.txt").write_text(peaks + "\n")


def unsigned(name, data):
    if name != release_file.SIGNED:
        return data
    return msgspec.msgpack.encode([*msgspec.msgpack.decode(data)[:-1], b""])


def altered(name, data):
    """The file that names the version, in a frame of the same size that still unpacks."""
    plain = b"" if name == release_file.SIGNED else zstandard.decompress(data)
    return data[:-3] + bytes([data[-3] ^ 1]) + data[-2:] if b'"serial"' in plain[:200] else data


class TestUpdates:
    def test_a_node_with_no_key_says_so_until_one_is_pinned(self, pi, releases):
        releases.await_end(pi, releases.offer_unchecked(serial=1), "no key pinned")
        assert "No release key is pinned" in pi.run("sudo pqcity node status")
        fingerprint = releases.key.secret.public.fingerprint.hex()
        assert fingerprint[:16] in pi.run(f"sudo pqcity node install --release-key {fingerprint}")
        pi.run(f"sudo -u {NODE} touch {VERSIONS}/trust.json {VERSIONS}/current", status=1)

    @pytest.mark.parametrize(
        ("how", "reason"),
        [
            ({"spoil": unsigned}, "signature does not hold"),
            ({"spoil": altered}, "altered: build.json"),
            ({"serial": 1}, "not newer"),
            ({"architecture": "armhf"}, "is for armhf"),
        ],
        ids=["unsigned", "altered", "older", "another-architecture"],
    )
    def test_what_a_stolen_server_offers_is_refused_and_shown(self, pi, releases, how, reason):
        pid = pi.running(NODE)
        releases.await_end(pi, releases.offer_unchecked(**how), "refused", reason)
        assert pi.running(NODE) == pid

    def test_a_full_disk_is_a_clear_refusal(self, pi, releases):
        free = "$(stat -f -c '%a * %S' /var)"
        pi.run(f"sudo fallocate -l $(({free} - 20000000)) /var/filler")
        releases.await_end(pi, releases.roll_out(), "refused", "The disk is too full")
        pi.run("sudo rm /var/filler")

    @pytest.mark.parametrize(
        ("lines", "reason"),
        [
            (faults.CRASHES, "It crashed. RuntimeError: a slip of the pen"),
            (faults.HANGS | new_format("hung"), "It hung.$"),
            (faults.BREAKS_A_SOURCE, "/sta worked before, and failed: TypeError"),
        ],
        ids=["crashes", "hangs", "breaks-a-source"],
    )
    def test_the_old_version_returns_and_says_why(self, pi, releases, lines, reason):
        releases.await_end(pi, releases.roll_out(lines), "returned", reason)
        assert runs(pi) == "/usr/lib/pqcity"

    def test_it_returns_with_the_readings_of_one_that_cannot_reach_the_server(
        self, world, pi, releases
    ):
        version = releases.roll_out(faults.SENDS_NOTHING | new_format("mute"))
        wait_until(pi, f"[ -e {STATE}/outbox.db.probation ]")
        world.add(30)
        asked = len(world.source.requests)
        pi.until(lambda: world.source.requests[asked:], 0.1)
        wait_until(pi, f"[ ! -e /run/{NODE}-update/probation ]")
        world.source.intercept = lambda _: (503, b"")  # so only the copy of the outbox has them
        releases.await_end(pi, version, "returned", "It got no receipt from the server")
        pi.until(lambda: world.stored(NAME) == len(world.source.rows), 0.5)
        world.source.intercept = lambda _: None
        assert (runs(pi), formats_added(pi)) == ("/usr/lib/pqcity", 0)

    def test_power_cuts_as_it_fetches_installs_migrates_and_switches_in_1970(
        self, world, pi, releases
    ):
        def cut_and_boot():
            pi.cut_power()
            world.add(20)
            pi.boot(clock=IN_1970)

        def hold_and_check_the_old_one(step):
            pi.run(f"sudo touch /run/hold-{step}")
            assert (runs(pi), formats_added(pi)) == ("/usr/lib/pqcity", 0)

        renew_allowance(pi)
        version = releases.roll_out(faults.SLOW_TO_CHECK | new_format("cut"), ballast=6_000_000)
        home = folder_of(releases, version)
        wait_until(pi, f"find {STATE}/update -name *.zst -size +1000k 2>&- | grep -q . && sync")
        cut_and_boot()
        assert pi.run(f"sudo find {STATE}/update -name *.zst -size +1000k")
        hold_and_check_the_old_one("check")
        wait_until(pi, f"[ -e {home}/build.json ]")
        cut_and_boot()
        hold_and_check_the_old_one("migration")
        wait_until(pi, f"[ -s {STATE}/outbox.db.draft-wal -o -e {STATE}/outbox.db.draft-shm ]")
        cut_and_boot()
        hold_and_check_the_old_one("nothing")
        wait_until(pi, f"[ -e {VERSIONS}/current ] && sync {VERSIONS}")
        cut_and_boot()
        releases.await_end(pi, version, "updated")
        assert (runs(pi), formats_added(pi), pi.run("date +%Y")) == (home, 1, "1970")

    def test_a_good_release_with_a_new_format_and_key_stays_after_a_reboot(self, pi, releases):
        old, releases.key = releases.key, releases.key.replaced_by(new_secret("ML-DSA-87"))
        pi.run("sudo touch /run/hold-check")
        version = releases.roll_out(faults.SLOW_TO_CHECK | new_format("cut", "good"))
        note_memory(pi)
        pi.run("sudo rm /run/hold-check")
        releases.await_end(pi, version, "on probation")
        assert formats_added(pi) == 1
        releases.await_end(pi, version, "updated")
        home = folder_of(releases, version)
        assert (runs(pi), formats_added(pi)) == (home, 2)
        assert pi.run(f"ls -d {VERSIONS}/[0-9]*") == home
        pi.run(f"[ {home}/pyvenv.cfg -ef /usr/lib/pqcity/pyvenv.cfg ]")
        pi.shut_down()
        assert runs(pi.boot(clock=time.time())) == home
        releases.await_end(pi, releases.roll_out(key=old), "refused", "not signed by the release")

    def test_apt_works_beside_it(self, world, pi):
        home = runs(pi)
        pi.run("sudo apt-get remove -qy pqcity")
        assert pi.show(NODE, "ActiveState") == pi.show(f"{NODE}-update.socket", "ActiveState")
        assert pi.show(NODE, "ActiveState") == "inactive"
        assert "newer than this package" in pi.run(f"{INSTALL} /boot/firmware/{PACKAGE.name}")
        assert runs(pi) == home
        world.add(20)
