"""What only PostgreSQL has. `pytest --postgres` runs the other tests of recovery on it too."""

import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.proof import verify
from pqcity_core.protocol.records import Kind, Record
from pqcity_server import config, store
from pqcity_server.config.edit import with_database
from pqcity_server.control import registry
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import prove
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.recovery.to_postgres import migrate
from pqcity_server.store import open_store, tables
from pqcity_server.store.database import POSTGRES
from support.city import pqcity, prepend
from support.evidence import find_reading
from support.postgres import Postgres
from support.release import FIRST, released
from support.simulator import Node, Server, reading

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
    with open_store(folder, read_only=True) as db, db.snapshot():
        return sorted(repr((name, row)) for name, rows in tables.read(db) for row in rows)


def resume(server):
    server.restart()


def test_migrate_moves_the_store_whole_and_nodes_notice_nothing(server, postgres):
    before, url = dump(server.folder), postgres.url()
    server.stop()
    pqcity("server", "migrate", url, "--dir", server.folder)
    assert config.load(server.folder).database == url and dump(server.folder) == before
    assert not store.sqlite_path(server.folder).exists()
    resume(server)
    server.nodes[1].capture(reading(500))
    assert all(len(frame) < 400 for frame in server.nodes[1].settle()[::2])  # on the open channel
    for node in (*server.nodes, server.enrol("new", kem="ML-KEM-768")):
        node.capture(reading(501), source="new")
        node.drain()
    audit = Audit(server.folder)
    assert (list(audit.findings()), audit.proved) == ([], 2 * 452 + 4)
    proof = prove(server.folder, find_reading(server.folder, "channel", "500"))
    assert verify(proof, server.authority.roots.fingerprints[0]).node == "channel"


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
        open_store(server.folder)


def test_a_rehearsal_cannot_overwrite_the_real_store(server, postgres, tmp_path):
    url, file, spare = postgres.url(), tmp_path / "backup", tmp_path / "spare"
    server.stop()
    migrate(server.folder, url)
    resume(server)
    backup(server.folder, file)
    server.revoke("message")
    for database, message in ((None, "for a rehearsal"), (url, "in use")):
        with pytest.raises(PqcityError, match=message):
            restore(spare, file, database)
    assert restore(spare, file, "sqlite").active == 2
    assert config.load(spare).database is None and not list(Audit(spare).findings())
    server.stop()
    shutil.rmtree(server.folder)  # the host is lost, and its database is not
    assert restore(server.folder, file, url).active == 1
    resume(server)
    assert server.count() == 900


def test_a_store_of_the_first_release_is_upgraded_in_place(postgres, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "tests/frozen/1/folders.tar.gz", tmp_path)
    url, folder = postgres.url(), tmp_path / "server"
    pqcity("server", "migrate", url, "--dir", folder, program=released(FIRST))
    postgres.execute("CREATE ROLE panels")
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE VIEW own AS SELECT json FROM readings")
        db.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO panels")
        queries = [
            f"SELECT {', '.join(each.name for each in columns)} FROM {view} ORDER BY 1"
            for view in ("readings", "versions", "series", "timings", "refusals", "own")
            for columns in [db.execute(f"SELECT * FROM {view}").description]
        ]

        def views():
            return [db.execute(query).fetchall() for query in queries]

        before = views()
        assert "Findings: 0" in pqcity("server", "audit", "--dir", folder).stdout
        db.execute("SET ROLE panels")
        assert views() == before and db.execute("SELECT count(*) FROM batch").fetchone()[0]
    with closing(Server(tmp_path)) as server:
        Node(server, tmp_path / "waiting").drain()
        assert server.values() == {"1": 11, "2": 20, "9": 90}


@pytest.mark.parametrize("way", ["upgrade", "restore"])
def test_a_store_of_schema_2_keeps_its_grants_and_users_views(postgres, tmp_path, way):
    frozen = Path(__file__).parents[2] / "tests/frozen/2"
    shutil.unpack_archive(frozen / "folders.tar.gz", tmp_path)
    url, folder, role = postgres.url(), tmp_path / "server", f"panels_{way}"
    settings = folder / config.FILE
    settings.write_bytes(with_database(settings.read_bytes(), url))
    postgres.execute(f"CREATE ROLE {role}")
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE TABLE migration (version INTEGER PRIMARY KEY)")
        db.execute("INSERT INTO migration VALUES (1), (2)")
        db.execute(";\n".join(POSTGRES.steps(0, 2)))
        with store.connect(folder, None) as old, store.connect(folder, url) as new:
            tables.replace(new, tables.read(old) if way == "upgrade" else ())
        db.execute("CREATE VIEW own AS SELECT r.json, n.state FROM readings r, nodes n, series s")
        db.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
        db.execute(f"SET ROLE {role}")
        rows = db.execute("SELECT * FROM readings ORDER BY id")
        before, columns = rows.fetchall(), ", ".join(each.name for each in rows.description)
        if way == "restore":
            shutil.rmtree(folder)
            restore(folder, frozen / "city.backup", url)
        assert "Findings: 0" in pqcity("server", "audit", "--dir", folder).stdout
        assert db.execute("SELECT max(version) FROM migration").fetchone() == (store.SCHEMA,)
        if way == "upgrade":
            assert db.execute(f"SELECT {columns} FROM readings ORDER BY id").fetchall() == before
        assert db.execute("SELECT * FROM own").fetchall()
        for table in tables.schema():
            db.execute(f"SELECT * FROM {table}")
