"""Several workers on a real PostgreSQL: on one host, and as on two."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from itertools import cycle
from pathlib import Path
from random import Random
from threading import Barrier
from types import SimpleNamespace

import psycopg
import pytest

import pqcity_crypto as crypto
from faults.feed import MODES, Feed, delivered
from pqcity_broker import mosquitto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Applicant
from pqcity_core.protocol.frames import Reason, Type, type_of
from pqcity_core.protocol.keys import SecretKey, Signer
from pqcity_core.protocol.receipt import Outcome, hinted_reason
from pqcity_core.transport.http import HttpClient
from pqcity_node.outbox import summarise
from pqcity_node.upkeep.enrol import enrol
from pqcity_server import config
from pqcity_server.config import ServerConfig
from pqcity_server.control import registry
from pqcity_server.control.ledger import Ledger
from pqcity_server.store import Unavailable, open_store
from support.city import City, children, free_ports, pqcity, start_mosquitto, wait_for
from support.mqtt_peer import Peer
from support.postgres import Postgres
from support.simulator import Clocks, Node, Server, reading

pytestmark = pytest.mark.optional


@pytest.fixture(scope="module")
def postgres():
    with closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture(scope="module")
def hosts(postgres, tmp_path_factory):
    """Two servers that share a database, a Mosquitto and `keys/`, and nothing else."""
    with ExitStack() as stack:
        root, (port,) = tmp_path_factory.mktemp("hosts"), free_ports(1)
        url = postgres.url()
        stack.enter_context(closing(start_mosquitto(root / "broker", port, "secret")))
        a = stack.enter_context(closing(City(root / "a", database=url)))
        b, (http, mqtt, web) = copy(a), free_ports(3)
        b.root, b.folder, b.url = root / "b", root / "b" / "server", f"http://127.0.0.1:{http}"
        b.folder.mkdir(parents=True)
        (b.folder / "keys").symlink_to(a.folder / "keys")
        settings = ServerConfig(http_port=http, mqtt_port=mqtt, web_port=web, database=url)
        b.toml = b.folder / config.FILE
        b.toml.write_text(config.text(settings))
        for host in (a, b):
            host.toml.write_text(
                f'device = "{host.root.name}"\n{host.toml.read_text()}[broker]\nport = {port}\n'
                f'host = "127.0.0.1"\nusername = "{mosquitto.ADMIN}"\npassword = "secret"\n'
            )
        yield a.start(), b.start()
        for host in (a, b):
            assert "Traceback" not in host.log("server"), host.log("server")


def at_once(function, *arguments):
    barrier = Barrier(len(arguments[0]))

    def together(*given):
        barrier.wait()
        return function(*given)

    with ThreadPoolExecutor(barrier.parties) as pool:
        return list(pool.map(together, *arguments))


def post(host, frame):
    with closing(HttpClient(host.url)) as client:
        return client.exchange(frame)


def roaming(hosts, name, **settings):
    """A node whose frames go to each host in turn, from its enrolment on."""
    turns, folder = cycle(hosts), hosts[0].root / name

    def exchange(frame):
        host = next(turns)
        return wait_for(lambda: hinted_reason(a := post(host, frame)) is not Reason.BUSY and a)

    enrol(folder, hosts[0].invite(name), exchange)
    node = Node(
        SimpleNamespace(exchange=exchange, upkeep=list, nodes=[], clocks=Clocks()),
        folder,
        **settings,
    )
    node.settle()
    return node


def change(city, sql):
    with open_store(city.folder) as db:
        db.change(sql)


def stored_once(feeds):
    city = feeds[0].city
    delivered(feeds)
    wait_for(lambda: not any(summarise(feed.folder).backlog for feed in feeds))
    wait_for(lambda: not city.count("versions WHERE proved = 0"))
    for feed in feeds:
        rows = city.rows("SELECT json FROM versions WHERE node = ?", feed.name)
        assert sorted(text for (text,) in rows) == sorted(feed.texts)
        assert feed.stored() == len(feed.texts)
        feed.kill()


@contextmanager
def mid_flight(city, feeds):
    """Holds both workers inside transactions that cannot commit."""
    with closing(psycopg.connect(config.load(city.folder).database)) as holder:
        holder.execute("LOCK TABLE step_time")
        for feed in feeds:
            feed.add(100)
        wait_for(lambda: city.count("pg_stat_activity WHERE wait_event_type = 'Lock'") == 2)
        assert all(feed.waiting() for feed in feeds)
        yield


def second_worker(city):
    for pid in children(city.server.pid):
        with suppress(OSError):
            if b"pqcity_server.run" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
    return None


def test_a_worker_is_killed_and_the_database_restarted_in_mid_flight(postgres, city):
    url = postgres.url()
    postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    shutil.rmtree(city.folder)
    ports = [f"--{n}-port={getattr(city, f'{n}_port')}" for n in ("http", "mqtt", "web")]
    pqcity("server", "init", "--dir", city.folder, "--database", url, *ports)
    assert not (city.folder / "data").exists()
    change(city, "ALTER TABLE batch ADD writer INTEGER DEFAULT pg_backend_pid()")
    city.start("--workers", "2")
    feeds = [Feed(city, mode, batch_size=5).add(5).start() for mode in MODES]

    def shared():
        """Until two connections, and so both workers, have stored frames in each mode."""
        since = city.rows("SELECT coalesce(max(id), 0) FROM batch")[0][0]
        query = "SELECT DISTINCT mode, writer FROM batch f JOIN profile p ON p.id = profile"
        while len(city.rows(f"{query} WHERE f.id > ?", since)) < 4:
            delivered([feed.add(40) for feed in feeds])

    shared()
    with mid_flight(city, feeds):
        os.kill(killed := second_worker(city), signal.SIGKILL)
    shared()
    assert second_worker(city) not in (None, killed)
    with mid_flight(city, feeds):
        postgres.restart()
    shared()
    for feed in feeds:  # so that the crash comes straight after commits and their receipts
        feed.add(300)
    wait_for(lambda: all(feed.waiting() < 300 for feed in feeds))
    postgres.restart(crash=True)
    stored_once(feeds)
    assert "Traceback" not in city.log("server"), city.log("server")
    assert city.log("server").count("worker 2 ended") == 1
    worker = second_worker(city)
    city.stop()
    assert not Path(f"/proc/{worker}").exists()


def test_a_database_that_is_down_gives_no_receipt(postgres, tmp_path):
    with closing(City(tmp_path, database=postgres.url())) as city:
        node = roaming([city.start()], "pi")
        first, second = node.seal(reading(1)), node.seal(reading(2), sequence=2)
        assert first.ticket.open(post(city, first.frame)).outcome is Outcome.STORED
        postgres.stop()
        try:
            for sealed in (second, first):
                assert hinted_reason(post(city, sealed.frame)) is Reason.BUSY
            wait_for(lambda: not city.healthy())
            refused = pqcity("server", "run", "--dir", city.folder, check=False)
        finally:
            postgres.start()
        assert refused.returncode and refused.stderr.count("\n") == 1
        assert "Cannot connect to PostgreSQL" in refused.stderr
        wait_for(city.healthy)
        assert second.ticket.open(post(city, second.frame)).outcome is Outcome.STORED
        assert city.count() == 2
        assert "Cannot connect to PostgreSQL" in city.log("server")
        assert "Traceback" not in city.log("server")


def test_a_transaction_never_goes_on_over_a_new_connection(postgres, tmp_path):
    with closing(Server(tmp_path, database=postgres.url())) as server:
        db, end = server.db, "SELECT pg_terminate_backend(pg_backend_pid())"
        with pytest.raises(Unavailable), db.transaction():
            db.set("first", "half")
            with pytest.raises(Unavailable):
                db.rows(end)
            db.set("second", "half")
        with pytest.raises(Unavailable), db.transaction():
            db.set("first", "half")
            with pytest.raises(Unavailable):
                db.rows(end)
        assert (db.setting("first"), db.setting("second")) == (None, None)


def test_a_database_that_will_not_do_is_named_in_one_line(postgres, tmp_path):
    url, password = postgres.url(), postgres.PASSWORD
    postgres.execute(f"CREATE ROLE guest LOGIN PASSWORD '{password}'")
    mistakes = {
        url.replace(password, f"{password}x"): "password authentication failed",
        url.replace(password, f"{password}%zz"): "write % as %25",
        url.replace(password, f"at@{password}"): "@ as %40",
        url + "x": "does not exist",
        url.replace("//pqcity", "//guest"): "must own the database",
        postgres.url("ENCODING LATIN1 TEMPLATE template0"): "createdb -E UTF8",
    }
    for wrong, advice in mistakes.items():
        with pytest.raises(PqcityError, match=advice) as caught:
            registry.init(tmp_path, ServerConfig(database=wrong))
        assert password not in str(caught.value) and "\n" not in str(caught.value)
    registry.init(tmp_path, ServerConfig(database=url))


def test_two_hosts_share_the_brokers_frames(hosts):
    feeds = [Feed(hosts[0], mode, batch_size=5).add(100).start() for mode in MODES]
    stored_once(feeds)
    query = "SELECT DISTINCT mode, server_device FROM timings WHERE transport = 'mqtt'"
    assert set(hosts[1].rows(query)) == {(mode, host) for mode in MODES for host in "ab"}
    assert "the broker refused" not in hosts[0].log("server") + hosts[1].log("server")


def test_any_worker_takes_any_frame_and_stores_it_once(hosts):
    node = roaming(hosts, "roaming", mode="channel")
    for id in range(6):
        node.capture(reading(id))
        (frame,) = node.poll()
        assert type_of(frame) is (Type.COMPACT if id else Type.MESSAGE)
        answers = at_once(post, hosts, [frame] * 2) if id > 2 else [post(hosts[id % 2], frame)]
        assert {type_of(answer) for answer in answers} == {
            Type.COMPACT_RECEIPT if id else Type.RECEIPT
        }
        node.receive(answers[0])
    node.drain()
    versions = "versions WHERE node = 'roaming'"
    assert hosts[0].count(versions) == hosts[0].count(f"{versions} AND proved = 1") == 6


def test_a_token_raced_at_two_workers_is_spent_once(hosts):
    roaming(hosts, "first")  # so that the server has its KEM key

    def new_identity(algorithm):
        return Signer(SecretKey.generate(crypto.signature(algorithm)))

    for name in map("raced-{}".format, range(10)):
        token = hosts[0].invite(name)
        rivals = [Applicant(token, new_identity) for _ in hosts]
        frames = [rival.enrol(post(hosts[0], rival.hello())) for rival in rivals]
        assert set(map(hinted_reason, at_once(post, hosts, frames))) == {None, Reason.TOKEN_USED}
    assert [len(Ledger(hosts[0].folder).cards[f"raced-{n}"]) for n in range(10)] == [1] * 10


def test_revocation_holds_on_every_worker(hosts):
    node = roaming(hosts, "stolen", mode="channel")
    for id in range(3):
        node.capture(reading(id))
        node.settle()
    peer = Peer.of(node.folder)
    message = node.seal(reading(3), sequence=99).frame
    node.capture(reading(4))
    (on_channel,) = node.poll()
    pqcity("server", "revoke", "stolen", "--dir", hosts[1].folder)
    answers = [post(host, frame) for host in hosts for frame in (message, on_channel)]
    assert list(map(hinted_reason, answers)) == [Reason.REVOKED] * 4
    assert hosts[0].count("versions WHERE node = 'stolen'") == 3
    wait_for(peer.dropped)


def test_rotation_happens_once(hosts):
    a, b = hosts
    nodes = [roaming([host], f"at-{host.root.name}") for host in hosts]
    keys, files = "server_key WHERE kind = 'kem'", a.folder / "keys" / "kem"
    for _ in range(3):
        wait_for(lambda: a.count(keys) == len(list(files.iterdir())))
        before, old = a.count(keys), nodes[0].session.suite.kem.id
        b.command("rotate")
        for node in nodes:
            node.restart()
        at_once(Node.settle, nodes)
        (new,) = {node.session.suite.kem.id for node in nodes}
        assert new != old and wait_for(lambda n=before: a.count(keys) > n)
        assert a.count(keys) == before + 1 == len(list(files.iterdir()))
    sealed, old_root = nodes[0].seal(reading(1)), nodes[0].session.suite.root
    assert [type_of(post(host, sealed.frame)) for host in hosts] == [Type.RECEIPT] * 2

    (next_root,) = a.root.glob("server-next-root/*.key")
    pqcity("server", "rotate", "--next-root", next_root, "--erase-now", "--dir", b.folder)
    assert list(files.iterdir()) == []
    for host, node in zip(hosts, nodes, strict=True):
        wait_for(lambda h=host: hinted_reason(post(h, sealed.frame)) is Reason.UNKNOWN_KEM_KEY)
        node.capture(reading(2))
        node.drain()
    assert nodes[0].session.suite.root == nodes[1].session.suite.root != old_root
    assert wait_for(lambda: a.count("server_key WHERE retired IS NULL") == 2)


def test_groups_with_overlapping_nodes_do_not_deadlock(hosts):
    """Every node corrects the same readings again and again, at both workers at once."""
    nodes, chance = [roaming(hosts, f"busy-{n}") for n in range(6)], Random(0)
    sealed = [
        node.seal(*(reading(id, turn, series=str(id % 3)) for id in range(6)), sequence=turn)
        for node in nodes
        for turn in range(1, 26)
    ]
    tries = [(host, one) for one in sealed for host in hosts]
    chance.shuffle(tries)
    with ThreadPoolExecutor(24) as pool:
        answers = pool.map(lambda each: post(each[0], each[1].frame), tries)
        assert {type_of(answer) for answer in answers} == {Type.RECEIPT}
    assert hosts[0].count("versions WHERE node LIKE 'busy-%'") == 6 * 25 * 6
    assert hosts[0].rows("SELECT value FROM readings WHERE node LIKE 'busy-%'") == [(25,)] * 36
    assert "deadlock" not in hosts[0].log("server") + hosts[1].log("server")


def test_groups_that_bring_the_same_new_profiles_do_not_deadlock(postgres, tmp_path):
    """The nodes differ, so no lock on them orders the two workers."""
    with closing(Server(tmp_path, database=postgres.url())) as one:
        other = copy(one)
        other.db = None
        other.restart()
        nodes = [one.enrol(f"{side}{n}", device=f"Pi {n}") for side in "ab" for n in range(4)]
        frames = [node.seal(reading(1)).frame for node in nodes]
        one.db.change(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';"
            " CREATE TRIGGER slow AFTER INSERT ON profile EXECUTE FUNCTION slow()"
        )
        with other.db, other.reader:
            answers = at_once(Server.handle, (one, other), (frames[:4], frames[:3:-1]))
        assert {type_of(answer) for group in answers for answer in group} == {Type.RECEIPT}
