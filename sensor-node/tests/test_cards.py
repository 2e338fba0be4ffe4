"""Fifty cards: their tokens, their settings as people save them, and their replacement."""

import shutil
import textwrap
from types import SimpleNamespace

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.token import Token
from pqcity_node.settings import config
from pqcity_node.upkeep import enrol
from pqcity_node.uplink.credentials import Credentials
from pqcity_server.control import registry
from support.city import pqcity
from support.simulator import Node, reading

TOKEN = Token("http://server.example.org:8470", bytes(range(32)), bytes(32))
TEXT = TOKEN.text()


@pytest.fixture
def boot(server, tmp_path, monkeypatch):
    """A boot partition, on a machine whose network leads to `server`."""
    client = SimpleNamespace(exchange=server.exchange, close=lambda: None)
    monkeypatch.setattr(enrol, "HttpClient", lambda url: client)
    (tmp_path / "boot").mkdir()
    return tmp_path / "boot"


def leave_token(server, boot, name, **how):
    (boot / "pqcity-token.txt").write_text(registry.invite(server.folder, [name], **how)[0].text())


@pytest.mark.parametrize(
    "saved",
    [
        f"{TEXT}\r\n".encode("utf-8-sig"),
        f"{TEXT}\r\n".encode("utf-16"),
        f"\ufeff{TEXT}".encode("utf-16-be"),
        f"“{TEXT}”\xa0".encode("cp1252"),
        f"pi-07\t{TEXT}\n".encode(),
        "\r\n> ".join(textwrap.wrap(TEXT, 60)).encode(),
    ],
)
def test_a_token_is_read_however_it_was_saved(saved):
    assert enrol.read_token(saved) == TOKEN


@pytest.mark.parametrize(
    ("saved", "why"),
    [("", "not a token"), (TEXT[:-3], "cut short"), (f"a\t{TEXT}\nb\t{TEXT}", "more than one")],
)
def test_a_bad_token_file_names_its_fault(saved, why):
    with pytest.raises(PqcityError, match=why):
        enrol.read_token(saved.encode())


def test_fifty_invites_make_fifty_nodes(server, boot, tmp_path):
    listed = pqcity("server", "invite", "pi", "--count", 50, "--dir", server.folder).stdout
    for number, line in enumerate(listed.splitlines()):
        (boot / "pqcity-token.txt").write_text(line)
        enrol.first_boot(tmp_path / f"card-{number}", boot)
    cards = [Credentials(tmp_path / f"card-{number}") for number in range(50)]
    assert [card.membership.node for card in cards] == [f"pi-{n:02}" for n in range(1, 51)]
    assert len({card.identity.id for card in cards}) == server.count("nodes") == 50


def test_a_refused_token_stays_and_can_be_corrected_in_place(server, boot, monkeypatch, caplog):
    leave_token(server, boot, "pi", hours=1e-9)
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        if len(waits) == 12:
            leave_token(server, boot, "pi")

    monkeypatch.setattr(enrol, "time", SimpleNamespace(sleep=sleep))
    enrol.first_boot(server.root / "card", boot)
    assert Credentials(server.root / "card").membership.node == "pi"
    assert caplog.text.count("has expired") == 1
    assert waits[0] <= 1 and enrol.REFUSED_SECONDS / 2 <= waits[-1] <= enrol.REFUSED_SECONDS


def test_a_spent_token_that_survives_a_power_cut_needs_no_network(server, boot, monkeypatch):
    leave_token(server, boot, "pi")
    enrol.first_boot(server.root / "card", boot)
    before = Credentials(server.root / "card").identity.id
    monkeypatch.setattr(enrol, "HttpClient", None)
    enrol.first_boot(server.root / "card", boot)
    assert Credentials(server.root / "card").identity.id == before


def test_a_copy_of_an_enrolled_card_becomes_a_node_of_its_own(server, boot):
    first = server.enrol("pi-01")
    first.capture(reading(1))
    shutil.copytree(first.folder, server.root / "copy")
    leave_token(server, boot, "pi-02")
    enrol.first_boot(server.root / "copy", boot)
    second = Node(server, server.root / "copy")
    second.capture(reading(2))
    for node in (first, second, first):
        node.drain()
    rows = server.db.rows("SELECT node, observation_id FROM readings ORDER BY node")
    assert rows == [("pi-01", "1"), ("pi-02", "2")]
    assert not server.refusals()
    keys = [{path.name for path in node.folder.glob("keys/*.key")} for node in (first, second)]
    assert not keys[0] & keys[1]
    assert any(second.folder.glob("pi-01-*-outbox.db"))


def test_a_new_token_for_the_same_name_keeps_the_backlog(server, boot):
    node = server.enrol("pi")
    node.capture(reading(1))
    server.revoke("pi")
    leave_token(server, boot, "pi", replace=True)
    enrol.first_boot(node.folder, boot)
    node.restart()
    node.drain()
    assert server.values() == {"1": 1}


def test_a_node_that_is_still_running_does_not_undo_a_new_enrolment(server):
    old = server.enrol("pi")
    new = server.enrol("pi-new", old.folder)
    old.settle()  # it learns a KEM key, which it would save
    assert old.session.suite
    assert Credentials(old.folder).identity.id == new.credentials.identity.id


def test_a_new_card_takes_a_dead_ones_name_and_history(server):
    dead = server.enrol("pi")
    dead.capture(reading(1), reading(2))
    dead.drain()
    with pytest.raises(PqcityError, match="--replace"):
        registry.invite(server.folder, ["pi"])
    new = server.enrol("pi", server.root / "new", replace=True)
    new.capture(reading(1), reading(2, result=20), reading(3))  # it reads the recent past again
    new.drain()
    assert server.values() == {"1": 1, "2": 20, "3": 3}
    assert server.count("nodes") == 1 and server.count() == 3
    dead.capture(reading(4))
    dead.step()
    dead.restart()
    dead.step()
    assert server.count() == 3 and dead.outbox.backlog() == 1 and not dead.session.suite


def test_settings_saved_on_windows_mean_the_same(tmp_path):
    text = config.TEMPLATE + "[[source]]\nurl = 'C:\\data\\Straße.json'\n"
    (tmp_path / "node.toml").write_text(text)
    clean = config.load(tmp_path)
    (tmp_path / "node.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert config.load(tmp_path) == clean and clean.source[0].url == "C:\\data\\Straße.json"
    for encoding in ("utf-16", "cp1252"):
        (tmp_path / "node.toml").write_text(text, encoding)
        with pytest.raises(PqcityError, match="Save it again as UTF-8"):
            config.load(tmp_path)


def test_the_template_shows_the_real_defaults(tmp_path):
    shown = [line[2:] for line in config.TEMPLATE.splitlines() if " = " in line]
    (tmp_path / "node.toml").write_text("\n".join(shown[:-1]))
    assert config.load(tmp_path) == config.NodeConfig(
        kem="X-Wing", signature="ML-DSA-65", mode="auto", heartbeat_interval=900
    )


def test_a_device_name_that_cannot_be_sent_is_refused_not_mangled(tmp_path):
    (tmp_path / "node.toml").write_text('device = "Café"')
    with pytest.raises(PqcityError, match="plain ASCII"):
        config.load(tmp_path)
