"""What only PostgreSQL has. `pytest --postgres` runs the other tests of recovery on it too."""

import shutil
from contextlib import closing

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.proof import verify
from pqcity_core.protocol.records import Kind, Record
from pqcity_server import config, db, registry
from pqcity_server.evidence import Audit, find_reading, prove
from pqcity_server.recovery import tables
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.migrate import migrate
from pqcity_server.recovery.restore import restore
from support.city import pqcity, prepend
from support.postgres import Postgres
from support.simulator import Server, reading

pytestmark = pytest.mark.optional


@pytest.fixture(scope="module")
def postgres():
    with closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture
def server(tmp_path):
    """On SQLite, with both modes, a correction, a heartbeat and records that are not text."""
    with closing(Server(tmp_path)) as server:
        for mode in ("message", "channel"):
            node = server.enrol(mode, mode=mode, batch_size=50)
            odd = Record(Kind.READING, "é%?", b"\xff\0"), reading(1, 1e-320), reading(2, "😀 %s")
            node.capture(*map(reading, range(450)), *odd)
            node.sender.beat(b'{"backlog": 3}')
            node.drain()
        server.upkeep()
        yield server


def dump(folder):
    with registry.open_database(folder, read_only=True) as store, tables.snapshot(store):
        return sorted(repr((name, row)) for name, rows in tables.read(store) for row in rows)


def resume(server):
    server.db = None
    server.restart()


def test_migrate_moves_the_store_whole_and_nodes_notice_nothing(server, postgres):
    before, url = dump(server.folder), postgres.url()
    server.db.close()
    pqcity("server", "migrate", url, "--dir", server.folder)
    assert config.load(server.folder).database == url and dump(server.folder) == before
    assert not db.sqlite_path(server.folder).exists()
    resume(server)
    server.nodes[1].capture(reading(500))
    assert len(server.nodes[1].settle()) == 2  # on the channel that was open, with no sync
    for node in (*server.nodes, server.enrol("new", kem="ML-KEM-768")):
        node.capture(reading(501), source="new")
        node.drain()
    audit = Audit(server.folder)
    assert (list(audit.findings()), audit.proved) == ([], 2 * 452 + 4)
    proof = prove(server.folder, find_reading(server.folder, "channel", "500"))
    assert verify(proof, server.state.roots.fingerprints[0]).node == "channel"


def test_a_database_in_use_by_another_server_is_left_alone(server, postgres, tmp_path):
    url, file = postgres.url(), tmp_path / "backup"
    registry.init(tmp_path / "other", config.ServerConfig(database=url))
    backup(server.folder, file)
    before = dump(tmp_path / "other")
    for attempt in (lambda: migrate(server.folder, url), lambda: restore(server.folder, file, url)):
        with pytest.raises(PqcityError, match="another server's store"):
            attempt()
    with pytest.raises(PqcityError, match="a server's already"):
        registry.init(tmp_path / "third", config.ServerConfig(database=url))
    assert dump(tmp_path / "other") == before and config.load(server.folder).database is None


def test_an_empty_database_is_not_taken_for_the_store(server, postgres):
    prepend(server.folder / "server.toml", f'database = "{postgres.url()}"')
    with pytest.raises(PqcityError, match="holds no store"):
        registry.open_database(server.folder)


def test_a_rehearsal_cannot_overwrite_the_real_store(server, postgres, tmp_path):
    url, file, spare = postgres.url(), tmp_path / "backup", tmp_path / "spare"
    server.db.close()
    migrate(server.folder, url)
    resume(server)
    backup(server.folder, file)
    registry.revoke(server.db, "message")
    for database, message in ((None, "for a rehearsal"), (url, "in use")):
        with pytest.raises(PqcityError, match=message):
            restore(spare, file, database)
    assert restore(spare, file, "sqlite").standing == 2
    assert config.load(spare).database is None and not list(Audit(spare).findings())
    server.db.close()
    shutil.rmtree(server.folder)  # the host is lost, and its database is not
    assert restore(server.folder, file, url).standing == 1
    resume(server)
    assert server.count() == 900
