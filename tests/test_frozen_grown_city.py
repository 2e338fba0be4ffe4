"""What `frozen/grown_city.py` wrote still opens, and its frames still have their effect."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from frozen import grown_city
from pqcity.main import pqcity
from pqcity_core.disk.release_file import ReleaseFile
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.update_report import Stage
from pqcity_node.upkeep.versions.layout import Layout
from pqcity_node.uplink import addresses
from pqcity_server.config import accounts, announced
from pqcity_server.control.examinations import Asked
from pqcity_server.evidence.audit import Audit
from pqcity_server.recovery.restore import restore
from pqcity_server.store import examinations, nodes, updates
from support.remote import reply_to
from support.signed_release import build_of, write_package
from support.simulator import Node, Server
from support.updating import install

CITIES = sorted(Path(__file__).parent.glob("frozen/*/grown"))
pytestmark = pytest.mark.parametrize("frozen", CITIES, ids=lambda path: path.parent.name)
# Twice the raw value, plus one. The second is marked, and the last is out of range.
VALUES = [1, None, 5, 7, 9, None]


@pytest.fixture
def server(frozen, tmp_path, monkeypatch):
    """On the day of its freezing, since a trial that was due then must still be open."""
    age = time.time() - json.loads((frozen / "frames.json").read_text())["time"]
    monkeypatch.setattr(time, "time", lambda today=time.time: today() - age)
    shutil.unpack_archive(frozen / "folders.tar.gz", tmp_path)
    with closing(Server(tmp_path)) as server:
        yield server


def run(*words):
    done = CliRunner().invoke(pqcity, list(map(str, words)))
    assert done.exit_code == 0, (done.stderr, done.exception)
    return done.stdout


def assert_whole(server):
    rows = server.db.rows("SELECT value, mark_reason FROM readings WHERE node = 'pi' ORDER BY time")
    assert [value for value, _ in rows] == VALUES and rows[1][1] == "Wasps in the inlet"
    held = accounts.load(server.folder)
    assert list(held.by_name) == ["ada"] and len(held.removed) == 1
    assert held.get("ada").districts == ("Old town",)
    assert accounts.is_password(grown_city.PASSWORD, held.get("ada").hash)
    assert announced.load(server.folder).announcement.url == grown_city.ADDRESS
    identities = {card.identity.algorithm for card in server.authority.ledger.active_cards()}
    assert identities == {"MLDSA87-ECDSA-P384-SHA512"}
    assert list(Audit(server.folder).findings()) == []


def test_the_server_opens_whole(server):
    assert_whole(server)


def test_the_backup_restores_whole(frozen, tmp_path):
    restore(tmp_path / "server", frozen / "city.backup")
    with closing(Server(tmp_path)) as server:
        assert_whole(server)


def test_the_proof_shows_what_lay_over_the_readings(frozen):
    root = (frozen / "fingerprint").read_text().strip()
    readings = json.loads(run("verify", frozen / "overlaid.proof", "--root", root))["readings"]
    assert [(each["value"], each["published_value"]) for each in readings] == [*enumerate(VALUES)]
    assert readings[1]["mark_reason"] == "Wasps in the inlet"


def test_the_outbox_goes_on_with_its_window_its_counter_and_its_undated_reading(server):
    probe = Node(server, server.root / "probe", mode=None)
    assert addresses.awaited(probe.credentials.membership).url == grown_city.ADDRESS
    grown_city.measure(probe, "no2", 1, 50, window="1h")
    grown_city.measure(probe, "rain", 1, 107, counters=["rain"])
    probe.outbox.date_waiting_readings()
    probe.outbox.close_windows(all_open=True)
    probe.drain()
    sent = dict(server.db.rows("SELECT series, value FROM readings WHERE node = 'probe'"))
    assert sent == {"no2": 40, "rain/increase": 7, "t": 5}


def test_the_frames_of_a_trial_an_update_and_an_examination_are_understood(frozen, server):
    # Not asked anew: by the database's own clock, which no test can set, the node has been silent.
    (request,) = examinations.of_node(server.db, nodes.id_of(server.db, "pi"))
    asked = Asked("pi", request.node, request.id, 0)
    trial_messages = server.count("timings WHERE mode = 'trial'")
    for each in json.loads((frozen / "frames.json").read_text())["exchanges"]:
        answer = server.exchange(bytes.fromhex(each["frame"]))
        assert (answer and Type(answer[1]).name) == each["answer"]
    assert server.count("timings WHERE mode = 'trial'") == trial_messages + 1
    assert reply_to(server, asked).lines[0].endswith("A frozen line.")
    assert updates.last_report(server.db, request.node)[1].stage == Stage.READY


def test_the_pinned_key_takes_the_release_and_one_that_its_successor_signs_today(frozen, server):
    install(server.root, None, {})
    layout = Layout("node", server.root)
    shutil.copytree(server.root / "versions", layout.folder)
    package = write_package(server.root / "later.deb", build_of(3), {})
    later = Path(run("release", "sign", frozen / "release.key", package).strip())
    for path, version in ((frozen / "2.0.2.release", "2.0.2"), (later, "2.0.3")):
        with closing(ReleaseFile(path)) as release:
            assert release.check().manifest.version == version
            assert len(layout.verify(release.signed()).keys) == 2
