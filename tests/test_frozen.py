"""What each release wrote, on disk and on the wire, still opens."""

import json
import shutil
import time
from contextlib import closing
from hashlib import sha256
from importlib import resources
from pathlib import Path

import pytest

from frozen.plain import read_exchange
from pqcity_core.protocol.frames import Reason, Type
from pqcity_core.protocol.opening import open_frame
from pqcity_core.protocol.receipt import Outcome, Receipt, hinted_reason
from pqcity_core.protocol.sync import open_terms, read_sync
from pqcity_core.protocol.token import Token
from pqcity_node.outbox.schema import MIGRATIONS
from pqcity_server.control import erasures
from pqcity_server.control.events import Enrolled
from pqcity_server.evidence.audit import Audit
from pqcity_server.store import nodes
from support.both_ways import assert_alike
from support.simulator import Node, Server, reading

FROZEN = Path(__file__).parent / "frozen"
RELEASES = sorted(path.parent.name for path in FROZEN.glob("*/folders.tar.gz"))
FRAMES_1 = json.loads((FROZEN / "1/frames.json").read_text())
YEAR = 365 * 86400
# The SHA-256 of each released migration, cut short. A change needs a new migration.
RELEASED = {
    "001.sql": "2ff404dfadfb8efb",
    "002/1-fleet.sql": "f21a092ee96da85d",
    "002/2-series.sql": "b84c3f17f86e22f9",
    "002/2-telemetry.sql": "eca715472442cdf1",
    "002/3-rollups.sql": "1e87d9bb5194b407",
    "002/5-forwarding.sql": "71b066b91ffd7b87",
    "002/5-settings-reports.sql": "09c4567f5aa5ca88",
    "002/6-erasures.sql": "7555d63d45ff3caa",
    "002/9-views.sql": "0629419ab4ceea44",
    "003/0-about.sql": "5912ceb48305a04e",
    "003/1-batches-1.sql": "7a3aaf0faa8124be",
    "003/1-batches-2.postgres.sql": "ddaa14a3a9185857",
    "003/1-batches-2.sqlite.sql": "15102789ad77b609",
    "003/1-batches-3.sql": "7e722aa96d4d856d",
    "003/1-readings.sql": "c7e54a3bccd98151",
    "003/3-mutes.sql": "f3b80c1cfa33e727",
    "003/3-troubles.sql": "4eff6dee170a01f5",
    "003/4-overlays.sql": "244abc0e3baa55d9",
    "003/4-public.sql": "cf30dbc3848a7795",
    "003/5-overridden-settings.sql": "a98a15824000bfcf",
    "003/6-ledger-copies.sql": "0f5966b57bd1bf48",
    "003/7-policy.sql": "083afed9e514cda0",
    "003/7-remote.sql": "6f4689b9ca151f32",
    "003/7-thresholds.sql": "18761bd9ddef8821",
    "003/7-trials.sql": "75cbfd0c8d647954",
    "003/8-updates.sql": "76c20392ea2ed3d6",
    "003/9-overlay-views.sql": "392d60281b72272b",
    "003/9-states.sql": "567bf2d139dd445e",
    "outbox 1": "852c3d38703f0fd4",
    "outbox 2": "f9e5a3797db8da5d",
    "outbox 3": "2a313658fb3d05c8",
}


@pytest.fixture
def server(release, tmp_path, monkeypatch):
    """The frozen one, ten years on."""
    monkeypatch.setattr(time, "time", lambda today=time.time: today() + 10 * YEAR)
    shutil.unpack_archive(FROZEN / release / "folders.tar.gz", tmp_path)
    with closing(Server(tmp_path)) as server:
        yield server


def cut_to(recorded, value):
    """`value`, without the fields that were added after `recorded` was."""
    if isinstance(recorded, dict):
        return {name: cut_to(each, value[name]) for name, each in recorded.items()}
    if isinstance(recorded, list):
        return [cut_to(*pair) for pair in zip(recorded, value, strict=True)]
    return value


def results(server, node):
    return dict(server.db.rows("SELECT observation_id, value FROM readings WHERE node = ?", node))


def test_no_released_migration_has_changed():
    schema = Path(resources.files("pqcity_server.store") / "schema")
    paths = schema / "001.sql", *schema.glob("00[23]/*")
    scripts = {path.relative_to(schema).as_posix(): path.read_text() for path in paths}
    scripts |= {f"outbox {number}": MIGRATIONS[number - 1] for number in (1, 2, 3)}
    found = {name: sha256(text.encode()).hexdigest()[:16] for name, text in scripts.items()}
    assert found == RELEASED


@pytest.mark.parametrize("release", RELEASES)
def test_the_database_opens_whole(server):
    assert results(server, "pi") == {"1": 11, "2": 20}
    assert server.count("versions WHERE node = 'pi' AND proved = 1") == 3
    assert server.db.rows("SELECT series, name, unit FROM series WHERE node = 'pi'") == [
        ("1", "Square", "°C")
    ]
    assert server.db.rows("SELECT backlog, version FROM nodes WHERE node = 'pi'") == [(3, "1.0.0")]


@pytest.mark.parametrize("release", RELEASES)
def test_a_node_delivers_and_proves_its_outbox_with_its_keys(server, release):
    Node(server, server.root / "waiting").drain()
    receipted = {} if release == "1" else {"20": 20, "21": 21}
    assert results(server, "waiting") == receipted | {"9": 90}
    assert server.count("readings WHERE proved = 0") == 0
    assert list(Audit(server.folder).findings()) == []


@pytest.mark.parametrize("release", ["1"])
def test_a_version_1_node_in_mid_channel_is_sent_to_sync_and_refused_there(server):
    opener, _, on_channel, *_ = map(bytes.fromhex, FRAMES_1["batches and receipts"])
    ticket = open_frame(opener, None, server.ingest.known, server.authority.policy()).ticket
    assert ticket.open(server.exchange(opener)) == Receipt(Outcome.STORED, stale=True)
    stored = server.values()
    assert hinted_reason(server.exchange(on_channel)) is Reason.UNKNOWN_VERSION
    assert server.values() == stored

    sync = bytes.fromhex(FRAMES_1["sync, hello and enrol"][0])
    nonces, root = [read_sync(sync).claim.nonce], server.authority.roots.current
    terms, _ = open_terms(
        server.exchange(sync), "pi", nonces, root, server.authority.ledger.active["pi"]
    )
    assert (terms.refusal, terms.epoch, terms.kem_key) == ("unknown-version", 0, b"")
    assert "Upgrade the node" in server.db.value("SELECT refusal FROM nodes WHERE node = 'pi'")
    assert server.refusals()["unknown-version"] == 2
    assert not nodes.request_checkpoint(server.db, "pi")


@pytest.mark.parametrize("release", ["1"])
def test_a_version_1_node_is_not_enrolled(server, caplog):
    _, hello, enrol = map(bytes.fromhex, FRAMES_1["sync, hello and enrol"])
    events = len(server.authority.ledger.events)
    assert server.exchange(hello)[1] == Type.WELCOME
    assert hinted_reason(server.exchange(enrol)) is Reason.UNKNOWN_VERSION
    assert Enrolled not in map(type, server.authority.ledger.events[events:])
    assert "cannot enrol until its pqcity is upgraded" in caplog.text
    assert Token.parse(FRAMES_1["token"]).root == server.authority.roots.current.key.fingerprint


@pytest.mark.parametrize("release", RELEASES[1:])
def test_each_exchange_holds_its_plain_values_and_gets_the_same_answer(server, release):
    for name, recorded in json.loads((FROZEN / release / "exchanges.json").read_text()).items():
        frames = [bytes.fromhex(frame) for frame in recorded["frames"]]
        assert_alike(server, frames, "pi")
        then, (now,) = bytes.fromhex(recorded["answer"]), server.handle(frames, "pi")
        values = {key: recorded[key] for key in ("sent", "answered")}
        assert cut_to(values, read_exchange(server, frames, then)) == values, name
        if not then or then[1] in (Type.RECEIPT, Type.COMPACT_RECEIPT):
            assert now == then, name
            continue
        # The others are randomised, and a new epoch comes from the date.
        answered = cut_to(values, read_exchange(server, frames, now))["answered"]
        if name in ("signed sync", "enrol a replacement card"):
            answered["epoch"] = values["answered"]["epoch"]
        assert answered == values["answered"], name
    replaced = server.authority.ledger.cards["pi"][0].id.hex()
    assert (answered["refusal"], answered["identity"]) == ("revoked", replaced)
    delivered = {str(id): 10 * id for id in (2, 3, 4, 5, 6, 7, 10, 11, 12)}
    assert results(server, "pi") == {"1": 11} | delivered
    unproved = "SELECT observation_id FROM readings WHERE node = 'pi' AND proved = 0"
    assert server.db.rows(unproved) == [("12",)]


@pytest.mark.parametrize("release", RELEASES[1:])
def test_an_erasure_is_signed_and_still_holds(server):
    (erasure,) = server.authority.ledger.erasures
    assert erasures.recorded(server.db) == [erasure]
    assert erasures.is_signed(erasure, [server.authority.roots.current])
    node = server.enrol("pi", replace=True)
    node.capture(reading(8, 80, erasure.scope.until - 1), reading(3, 30))
    node.drain()
    assert results(server, "pi") == {"1": 11, "2": 20, "3": 30}
    audit = Audit(server.folder)
    assert (list(audit.findings()), audit.erased) == ([], 3)
    node.capture(reading(9, 90, erasure.scope.until - 1), source="a new logger")
    node.drain()
    assert results(server, "pi")["9"] == 90
