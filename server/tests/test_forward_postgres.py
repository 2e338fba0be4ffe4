"""The feed where workers commit out of order, and one forwarder among several hosts."""

import json
import time
from contextlib import ExitStack, closing
from copy import copy

import pytest

from pqcity_server import config
from pqcity_server.query import feed
from pqcity_server.store import Unavailable, open_store
from support.city import City, free_ports, prepend, wait_for, write_page
from support.postgres import Postgres
from support.simulator import Server, reading
from support.targets import Hook, forward, pump

pytestmark = pytest.mark.optional


@pytest.fixture(scope="module")
def postgres():
    with closing(Postgres()) as postgres:
        yield postgres


def test_the_feed_waits_for_a_batch_that_commits_late(postgres, tmp_path):
    with closing(Server(tmp_path, database=postgres.url())) as server, closing(Hook()) as hook:
        server.configure(forward(type="webhook", url=hook.url))
        node = server.enrol("pi")
        server.handle([node.seal(reading(1), sequence=1).frame])
        known, later = feed.settled(server.db), node.seal(reading(2), sequence=2)
        with open_store(server.folder) as worker, worker.transaction():
            worker.reserve_ids("batch", 1)
            server.handle([later.frame])
            assert feed.newest(server.db) > known
            with pytest.raises(Unavailable):
                feed.settled(server.db, known)
        assert pump(server).sent == 2


def test_one_host_forwards_and_notifies_and_another_takes_over(postgres, tmp_path):
    with ExitStack() as stack:
        hook, inbox = (stack.enter_context(closing(Hook())) for _ in range(2))
        a = stack.enter_context(closing(City(tmp_path / "a", database=(url := postgres.url()))))
        b, (http, mqtt, web) = copy(a), free_ports(3)
        b.root, b.folder, b.url = tmp_path / "b", tmp_path / "b/server", f"http://127.0.0.1:{http}"
        b.folder.mkdir(parents=True)
        (b.folder / "keys").symlink_to(a.folder / "keys")
        b.toml = b.folder / config.FILE
        ports = {"http_port": http, "mqtt_port": mqtt, "web_port": web}
        b.toml.write_text(config.text(config.ServerConfig(**ports, database=url)))
        for host in a, b:
            lines = f'notify = ["json://{inbox.address}"]\nseries = [{{high = 100}}]'
            prepend(host.toml, f"{forward(type='webhook', url=hook.url)}\n{lines}")
            host.toml.write_text(host.toml.read_text() + "[broker]\nenabled = false\n")

        def deliver(ids, value):
            page = json.loads(write_page(tmp_path / "page.json", ids).read_text())
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            page["value"][-1] |= {"phenomenonTime": now, "result": value}
            (tmp_path / "page.json").write_text(json.dumps(page))
            b.deliver(node, tmp_path / "page.json")

        a.start()
        wait_for(lambda: a.count("forward WHERE position > 0"))
        wait_for((a.folder / "keys/notices.lock").exists)
        node = b.start().enrol("pi", "batch_size = 5", url=b.url)
        deliver(range(50), 150)
        wait_for(lambda: a.count("forward WHERE sent = 50") and inbox.taken)
        state = a.folder / "keys/alarms.json"
        wait_for(lambda: not any(json.loads(state.read_text())["queues"].values()))
        a.server.kill()
        deliver(range(50, 100), 50)
        wait_for(lambda: a.count("forward WHERE sent = 100") and len(inbox.taken) > 1)
        assert [int(line["observation_id"]) for line in hook.lines()] == list(range(100))
        assert [json.loads(body)["type"] for body in inbox.taken] == ["warning", "success"]
