"""What a server says on its way to another address. No address here is ever dialled."""

import os
from contextlib import closing

import pytest

from pqcity_broker import mosquitto
from pqcity_node.uplink.addresses import awaited
from pqcity_server import config
from pqcity_server.listen.broker import choose_broker
from pqcity_server.query import addresses
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from support.remote import announce, visit
from support.simulator import Server, reading


def hear(node):
    node.sender.beat(b"{}")
    node.now += 120
    node.settle()
    return node


def test_nodes_that_followed_a_move_which_the_backup_lacks_are_no_trouble(server, tmp_path, caplog):
    server.url = server.authority.config.url
    node = hear(server.enrol("pi", mode=None))
    backup(server.folder, file := tmp_path / "city.backup")
    announce(server, "http://new.example:8470")
    hear(node)
    restore(folder := tmp_path / "new" / "server", file, "sqlite")
    path, host = folder / config.FILE, server.authority.config.host
    path.write_text(path.read_text().replace(f'"{host}"', '"new.example"', 1))
    with closing(Server(tmp_path / "new")) as new:
        assert visit(node, awaited(node.credentials.membership), new)
        node.capture(reading(1))
        hear(node).drain()
        assert new.count() == 1
        assert addresses.trouble(new.db, config.load(folder), None) is None
    assert "erasures and marks" in caplog.text


@pytest.mark.skipif(not mosquitto.find(), reason="needs Mosquitto")
def test_only_a_server_that_starts_warns_of_root(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    (tmp_path / "keys").mkdir()
    settings = config.ServerConfig(host="city.example", listen="0.0.0.0")
    assert choose_broker(tmp_path, settings, lambda _: "").public.certificate
    assert "as root" not in caplog.text
