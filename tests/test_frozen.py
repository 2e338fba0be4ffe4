"""What each release wrote, on disk and on the wire, still opens."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.sync import open_terms, read_sync
from pqcity_core.protocol.token import Token
from support.simulator import Node, Server

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("frozen/*/frames.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def frozen(request, tmp_path):
    shutil.unpack_archive(request.param / "folders.tar.gz", tmp_path)
    with closing(Server(tmp_path)) as server:
        yield server, json.loads((request.param / "frames.json").read_text())


def test_the_database_opens_whole(frozen):
    server, _ = frozen
    assert server.values() == {"1": 11, "2": 20}
    assert server.count("versions WHERE proved = 1") == 3
    assert server.db.rows("SELECT node, series, name, unit FROM series") == [
        ("pi", "1", "Square", "°C")
    ]
    assert server.db.rows("SELECT backlog, version FROM nodes WHERE node = 'pi'") == [(3, "1.0.0")]


def test_a_node_delivers_its_outbox_with_its_keys(frozen):
    server, _ = frozen
    Node(server, server.root / "waiting").drain()
    assert server.values()["9"] == 90


def test_batches_get_the_very_same_receipts(frozen):
    server, frames = frozen
    both = [bytes.fromhex(frame) for frame in frames["batches and receipts"]]
    assert [frame[1] for frame in both[::2]] == [Type.MESSAGE, Type.CHANNEL, Type.MESSAGE]
    assert [server.exchange(frame) for frame in both[::2]] == both[1::2]
    assert server.values() == {"1": 11} | {str(id): 10 * id for id in range(2, 7)}
    assert server.count("readings WHERE proved = 0") == 0


def test_sync_and_enrolment_are_understood(frozen):
    server, frames = frozen
    answers = [server.exchange(bytes.fromhex(frame)) for frame in frames["sync, hello and enrol"]]
    assert [answer[1] for answer in answers] == [Type.TERMS, Type.WELCOME, Type.ENROLLED]
    sync, terms = map(bytes.fromhex, frames["answered sync"])
    root = server.authority.roots.current
    assert open_terms(terms, "pi", [read_sync(sync).claim.nonce], root)[0].default_kem == "X-Wing"
    assert Token.parse(frames["token"]).root == root.key.fingerprint
