"""A server announces its next address, and nodes follow. No address here is ever dialled."""

import re
import shlex
import shutil
from contextlib import ExitStack, closing

import pytest
from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.address import Announcement, BrokerAddress
from pqcity_core.protocol.enrolment import Account
from pqcity_core.protocol.frames import Type
from pqcity_node.upkeep import moving_link
from pqcity_node.uplink import addresses
from pqcity_node.uplink.credentials import Address
from pqcity_node.uplink.settings import BrokerConfig
from pqcity_server import doctor
from pqcity_server.config import announced
from pqcity_server.query.addresses import followers
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from support.remote import announce, visit
from support.simulator import Server, reading

NEW, OTHER = "http://new.example:8470", "http://other.example:8470"
YEAR = 365 * 86_400


@pytest.fixture
def node(server):
    server.url = server.authority.config.url
    return hear(server.enrol("pi", mode=None))


@pytest.fixture
def restored(server, tmp_path):
    """Makes another machine from a backup that is taken at that moment."""
    with ExitStack() as stack:

        def make(name):
            backup(server.folder, file := tmp_path / f"{name}.backup")
            restore(tmp_path / name / "server", file, "sqlite")
            return stack.enter_context(closing(Server(tmp_path / name)))

        yield make


def hear(node):
    node.sender.beat(b"{}")
    node.now += 120
    node.settle()
    return node


def awaited(node):
    return addresses.awaited(node.credentials.membership)


def left(node):
    return node.credentials.membership.earlier[-1]


def stages(server):
    return {each.node: each.stage for each in followers(server.db, announced.load(server.folder))}


def edit(server, old, new):
    path = server.folder / "server.toml"
    path.write_text(path.read_text().replace(old, new, 1))
    server.upkeep()


def set_host(server, host):
    edit(server, f'"{server.authority.config.host}"', f'"{host}"')


def test_a_node_changes_over_only_to_its_own_server(server, node, restored, tmp_path):
    announce(server, NEW)
    assert stages(server) == {"pi": "not heard"}
    node.capture(reading(1))
    hear(node).restart()
    assert stages(server) == {"pi": "heard"} and awaited(node).url == NEW
    new = restored("new")
    node.capture(reading(2))  # which the backup lacks
    node.drain()
    with closing(Server(tmp_path / "stranger")) as stranger:
        stranger.enrol("pi")
        assert not visit(node, awaited(node), stranger, silent=True)
    assert visit(node, awaited(node), new)
    node.capture(reading(3))
    node.drain()
    assert stages(new) == {"pi": "changed over"} and new.count("versions") == new.count() == 3
    assert node.credentials.membership.url == NEW and not awaited(node)


def test_old_terms_cannot_bring_an_old_announcement_back(server, node):
    announce(server, OTHER)
    node.session.prompt()
    recorded = [frame for frame in node.settle() if frame.startswith(Type.TERMS.prefix)]
    assert OTHER.encode() in recorded[0] and OTHER.encode() not in recorded[-1]
    announce(server, NEW)
    hear(node).session.prompt()
    assert node.poll()
    node.receive(recorded[0])
    assert awaited(node).url == NEW


def test_a_move_is_called_off_before_and_after_nodes_change_over(server, node, restored):
    late = hear(server.enrol("late", mode=None))
    announce(server, NEW)
    hear(node), hear(late)
    new = restored("new")
    assert visit(node, awaited(node), new)
    node.capture(reading(1))
    node.drain()
    assert not visit(node, left(node), server)
    announce(server, server.url)
    assert not awaited(hear(late))
    assert visit(node, left(node), server)
    node.drain()
    assert not visit(node, left(node), new)
    assert server.count() == 1 and set(stages(server).values()) == {"changed over"}


def test_an_outage_sends_a_node_back_only_to_the_store_that_it_uses(server, node, restored):
    announce(server, NEW)
    assert visit(node, awaited(hear(node)), server)  # one machine, under a new name
    hear(node)
    assert not visit(node, left(node), server)
    assert visit(node, left(node), server, silent=True)
    assert visit(node, awaited(hear(node)), restored("new"))
    assert not visit(hear(node), left(node), server, silent=True)


def test_a_server_from_before_the_move_holds_a_node_only_during_an_outage(server, node, restored):
    announce(server, server.url)
    snapshot = restored("snapshot")
    announce(server, NEW)
    assert visit(node, awaited(hear(node)), server)
    assert not visit(hear(node), left(node), snapshot)
    assert visit(node, left(node), snapshot, silent=True)
    assert awaited(hear(node)).url == NEW and stages(snapshot) == {"pi": "holds a later move"}
    assert visit(node, awaited(node), server)


def test_a_restored_server_outbids_what_a_wrong_clock_announced(server, node, restored):
    before = restored("before")
    server.clocks.error = YEAR
    announce(server, OTHER)
    server.clocks.error = 0
    hear(node).server = before
    node.restart()
    hear(node)
    announce(before, NEW)
    assert awaited(hear(node)).url == NEW


def test_a_rotation_takes_the_fleet_back_from_a_thief_of_a_backup(server, node, restored):
    thief, home = restored("thief"), node.credentials.membership.address
    node.server, thief.clocks.error = thief, 100 * YEAR
    node.restart()
    for number in range(addresses.MAX_EARLIER + 1):
        announce(thief, f"http://thief-{number}.example")
        node.session.prompt()
        assert visit(node, awaited(hear(node)), thief)
    assert home in node.credentials.membership.earlier and not visit(node, home, server)
    server.rotate(root=True)
    assert visit(node, home, server)
    assert not awaited(hear(node)) and not visit(node, left(node), thief, silent=True)
    announce(server, NEW)
    assert awaited(hear(node)).url == NEW


def test_an_announcement_outlasts_a_rotation_and_an_old_image(server, node, restored, tmp_path):
    shutil.copytree(node.folder, image := tmp_path / "image")
    announce(server, NEW)
    hear(node)
    old_root = restored("old-root")
    server.rotate(root=True)
    assert not visit(node, awaited(hear(node)), old_root, silent=True)
    assert visit(node, awaited(node), server)
    hear(node).outbox.close()
    shutil.rmtree(node.folder), image.rename(node.folder)
    node.restart()
    assert awaited(hear(node)).url == NEW and stages(server) == {"pi": "heard"}


def test_the_new_machine_may_rotate_before_a_node_arrives(server, node, restored):
    announce(server, NEW)
    hear(node)
    new = restored("new")
    shutil.copytree(f"{server.folder}-next-root", f"{new.folder}-next-root", dirs_exist_ok=True)
    new.rotate(root=True)
    assert visit(node, awaited(node), new)
    hear(node)
    assert stages(new) == {"pi": "changed over"}


def test_a_change_of_address_is_a_trouble_until_every_node_has_heard(server, node):
    off = hear(server.enrol("off", mode=None))
    set_host(server, "new.example")
    assert f"pqcity server move {NEW}" in server.troubles()["address"]
    found = doctor._store(server.folder, server.authority.config)
    assert [each.subject for each in found if each.verdict == "FAIL"] == ["address"]
    announce(server, NEW)
    hear(node)
    assert "not reached 1 node (off)" in server.troubles()["address"]
    hear(off)
    assert "address" not in server.troubles()
    assert visit(node, awaited(node), server)
    set_host(server, "127.0.0.1")
    hear(node)
    assert "Change `host`" in (cause := server.troubles()["address"])
    assert "To move again, then run `pqcity server move http://127.0.0.1:8470 --broker" in cause


@pytest.mark.parametrize(
    "changes",
    [
        {"mqtt_port = 8471": "mqtt_port = 9471"},
        {"mqtt_port = 8471": "mqtt_port = 9471", '"127.0.0.1"': '"2001:db8::1"'},
        {"http_port = 8470": "http_port = 9470"},
    ],
)
def test_the_command_that_the_trouble_gives_mends_it(server, node, changes):
    for old, new in changes.items():
        edit(server, old, new)
    advised = re.search("`pqcity server move (.*?)`", server.troubles()["address"])[1]
    for old, new in changes.items():
        edit(server, new, old)
    announce(server, *(word for word in shlex.split(advised) if word != "--broker"))
    hear(node)
    for old, new in changes.items():
        edit(server, old, new)
    assert "address" not in server.troubles()


def test_settings_that_differ_from_the_announced_move_are_told_its_address(server, node):
    made = announce(server, NEW)
    hear(node)
    set_host(server, "new.example")
    edit(server, "mqtt_port = 8471", "mqtt_port = 9471")
    assert f"1 node (pi) heard of a move to {made.address}. Set" in server.troubles()["address"]


def test_an_address_is_free_to_change_while_no_node_has_it(server, node):
    server.revoke("pi")
    set_host(server, "new.example")
    server.restart()
    announce(server, NEW)
    behind_a_gateway = hear(server.enrol("relayed", mode=None))
    assert "address" not in server.troubles() and not awaited(behind_a_gateway)


def test_nodes_that_cannot_follow_are_named(server, node):
    pinned = server.enrol("pinned", mode=None)
    pinned.config.server = "http://gateway.example"
    new_sync = node.session._new_sync
    node.session._new_sync = lambda *a, **k: structs.replace(new_sync(*a, **k), address=None)
    announce(server, NEW)
    hear(node), hear(pinned)
    assert stages(server) == {"pi": "too old", "pinned": "pinned"}


@pytest.mark.parametrize(
    ("certificate", "own_host", "to", "follows"),
    [
        ("ours", None, ("mq.example", 1, "ours"), True),
        ("ours", None, ("mq.example", 2, "ours"), True),
        (None, None, ("mq.example", 2, "new"), True),
        ("ours", "other.example", ("other.example", 1, "ours"), True),
        ("ours", None, ("other.example", 1, "ours"), False),  # an authority vouches for many hosts
        (None, None, ("other.example", 1, None), False),
        ("ours", None, ("mq.example", 1, None), False),
        ("ours", "mq.example", ("mq.example", 1, "theirs"), False),
    ],
)
def test_a_password_in_node_toml_stays_with_its_broker(
    node, monkeypatch, certificate, own_host, to, follows
):
    tried, account = [], Account("mq.example", 1, certificate=certificate)
    node.credentials.update(broker=account, announcement=Announcement(1, NEW, BrokerAddress(*to)))
    node.config.transport, node.config.broker = None, BrokerConfig(own_host, None, "pi", "tr0ub4")
    monkeypatch.setattr(moving_link, "open_link", lambda *_: None)
    monkeypatch.setattr(moving_link, "_in_background", lambda *work: tried.append(work))
    link = moving_link.MovingLink(node.credentials, node.sender, print, print)
    for now in (0, 1000):
        link._begin_due_visit(now, 0)
    assert bool(tried) == follows
    assert node.session.addresses.report(node.config).progress == ("" if follows else "pinned")


@pytest.mark.parametrize(
    ("typed", "broker", "words"),
    [
        (" new.example ", None, f"{NEW} (broker new.example, port 8471)"),
        (
            "https://New.example/city/",
            "mq.example:1",
            "https://new.example/city (broker mq.example, port 1)",
        ),
        (
            "[2001:db8::1]:80",
            "[2001:db8::2]",
            "http://[2001:db8::1]:80 (broker 2001:db8::2, port 8471)",
        ),
    ],
)
def test_an_address_as_it_is_typed(server, typed, broker, words):
    made = announce(server, typed, broker)
    assert made.address == words
    if isinstance(made.announcement.broker, BrokerAddress):  # where Mosquitto is installed
        assert (
            made.announcement.broker.certificate == (server.folder / "keys/broker.crt").read_text()
        )


def test_what_is_no_address_is_refused(server):
    urls = (
        "",
        "http://",
        "ftp://a",
        "http://a:b@c",
        "http://a?b",
        "http://a:0",
        "a:99999",
        "0.0.0.0",
    )
    for url in (*urls, "http://münchen.example", "http://a b", "http://a\x1b"):
        with pytest.raises(PqcityError, match="no address"):
            announce(server, url)
    for broker in ("", "a:b", "mqtt://a", "u@a", "a:0"):
        with pytest.raises(PqcityError, match="no broker"):
            announce(server, NEW, broker)
    set_host(server, "old.example")
    with pytest.raises(PqcityError, match="for itself"):
        announce(server, "localhost")
    assert not announced.load(server.folder)


def test_a_distant_server_cannot_send_a_node_to_its_own_loopback(server):
    barred = moving_link._barred(Address("http://old.example", None))
    with pytest.raises(PqcityError, match="loopback"):
        moving_link._is_open(Address(server.url, None), None, barred)
