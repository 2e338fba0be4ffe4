"""What holds while `server.toml` is damaged or has a mistake."""

import tomllib

import pytest

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_server import config
from pqcity_server.config import failed_save
from pqcity_server.control import registry
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from support.city import prepend, wait_for

PAIR = 'kem = "ML-KEM-1024"\n'
SECTIONS = """
[[forward]]
type = "webhook"
url = "http://user:hunter2@127.0.0.1:9/"

[[node]]
match = "*"
source = [{type = "w1"}]
batch_size = 250
"""
FAILED_SAVES = {
    "is empty": lambda data: b"",
    "is missing": lambda data: None,
    "only comments": lambda data: b"# The server's settings.\n\n",
    "NUL bytes": lambda data: bytes(len(data)),
    "holds NUL": lambda data: data[:1024].ljust(len(data), b"\0"),
    "cut short": lambda data: data[: data.index(b"a whole node")],  # in a comment
    "be cut short": lambda data: data[:-2],  # in a number
    "seems to be cut": lambda data: data[: data.index(b"[[node]]\nmatch")].rjust(4096, b"\n"),
    "Did you mean 'kem'": lambda data: data.replace(b"kem", b"kme", 1),
}


def configure(server):
    path = server.folder / config.FILE
    path.write_text(PAIR + path.read_text() + SECTIONS)
    server.upkeep()
    return path


@pytest.mark.parametrize("said", FAILED_SAVES)
def test_the_last_good_settings_stay_through_a_failed_save_and_a_restart(server, said):
    path = configure(server)
    good, data = server.authority.config, path.read_bytes()
    assert (good.kem, len(good.forward), good.node[0].batch_size) == ("ML-KEM-1024", 1, 250)
    path.unlink()
    if (left := FAILED_SAVES[said](data)) is not None:
        path.write_bytes(left)
    for step in server.upkeep, server.restart:
        step()
        assert server.authority.config == config.load(server.folder) == good
        assert said in server.troubles()["settings"]
        assert server.authority.config_error == config.mistake(server.folder)
    with pytest.raises(PqcityError, match="already holds a server"):
        registry.init(server.folder, config.ServerConfig())
    path.write_bytes(data.replace(b"250", b"251"))
    server.upkeep()
    assert (server.authority.config.node[0].batch_size, server.authority.config_error) == (
        251,
        None,
    )


def test_every_cut_within_a_line_is_noticed_and_no_edit_is_taken_for_one():
    whole = (config.text(config.ServerConfig()) + SECTIONS).encode()
    for end in range(1, len(whole)):
        in_mid_line = b"\n" not in whole[end - 1 : end + 1]
        assert bool(failed_save.damage(whole[:end], whole)) == in_mid_line, end
    edited = whole.replace(b"8470", b"9000")
    assert "cut short" in failed_save.damage(edited[:-2], whole)
    for data in edited, edited.rstrip(), edited[:-2] + b"\n", edited.ljust(4096, b"\n"):
        assert not failed_save.damage(data, whole) and not failed_save.damage(data, data)


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_the_last_section_can_be_deleted(server, end):
    path = configure(server)
    path.write_text(path.read_text().partition("\n\n[[node]]\nmatch")[0] + end)
    server.upkeep()
    assert (server.authority.config.node, server.authority.config_error) == ([], None)


def test_the_copy_is_private_and_keeps_no_password_that_was_taken_out(server):
    path, copy = configure(server), server.folder / config.LAST_GOOD
    assert "hunter2" in copy.read_text() and copy.stat().st_mode & 0o777 == 0o600
    with pytest.raises(PqcityError, match="own files"):
        files.check_replaceable(copy)
    path.write_text(path.read_text().replace("hunter2", "other"))
    server.upkeep()
    assert "hunter2" not in copy.read_text()


def test_settings_apply_on_a_full_disk_and_are_copied_once_there_is_room(server, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(config, "keep_as_last_good", full)
        path = configure(server)
        assert server.authority.config.kem == "ML-KEM-1024"
        path.write_text("")
        server.upkeep()
        assert server.authority.config.kem == "ML-KEM-1024"
    server.upkeep()
    assert config.load(server.folder).kem == "ML-KEM-1024"


def test_with_no_copy_an_empty_file_is_not_taken_for_the_defaults(tmp_path):
    (tmp_path / config.FILE).touch()
    with pytest.raises(PqcityError, match="is empty"):
        config.load(tmp_path)


def test_settings_that_need_a_restart_are_listed_until_then(server):
    server.configure('coap_port = 5683\nweb.password = "a"\nrotate_days = 3')
    assert server.authority.waiting_for_restart == ["coap_port", "web"]
    assert "coap_port" in server.troubles()["restart"]
    server.restart()
    assert server.authority.waiting_for_restart == [] and "restart" not in server.troubles()


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ('type = "command"\ncommand = ["x"]', "it runs a program"),
        ('type = "serial"\nport = "/dev/ttyS0"', "it opens a serial port"),
        ('type = "modbus"\nurl = "rtu:///dev/ttyS0"', "it opens a serial port"),
        ('type = "csv"\npath = "a.csv"', "it reads a file"),
        ('url = "page.json"', "it reads a file"),
        ('url = "https://a.example"\nca_file = "ca.pem"', "its ca_file is a file"),
        ('url = "https://me:hunter2@a.example\\\\b"', "not a plain ASCII name"),
        ('type = "w1"\npath = "/etc"', "not the kernel's"),
        ('type = "onewire"', "only the types"),
        ('name = "a"', "needs a `url`"),
        ('type = "w1"\nflush_interval = 5', "cannot have its own `flush_interval`"),
    ],
)
def test_a_source_that_no_node_accepts_is_a_mistake(tmp_path, keys, why):
    sound = '[[node.source]]\ntype = "modbus"\nurl = "tcp://10.0.0.5:502"\n'
    text = f'[[node]]\nmatch = "*"\n{sound}[[node.source]]\n{keys}\n'
    (tmp_path / config.FILE).write_text(text)
    assert why in config.mistake(tmp_path) and "hunter2" not in config.mistake(tmp_path)


def test_a_source_that_no_node_accepts_stops_no_upgrade_and_no_restore(server, tmp_path_factory):
    path = configure(server)
    good = path.read_text()
    path.write_text(bad := good.replace('{type = "w1"}', '{type = "csv", path = "a.csv"}'))
    server.restart()
    assert server.authority.config.node[0].source == [{"type": "w1"}]

    (server.folder / config.LAST_GOOD).unlink()  # release 1.0.0 kept none
    for _ in range(2):
        server.restart()
        server.upkeep()
        assert server.authority.config.kem == "ML-KEM-1024"
        assert server.troubles()["settings"].endswith("only in node.toml: it reads a file.")
    spare = tmp_path_factory.mktemp("spare")
    backup(server.folder, spare / "city.backup")
    restore(spare / "server", spare / "city.backup", "sqlite")
    assert tomllib.loads(bad)["node"][0]["source"] == config.load(spare / "server").node[0].source

    path.write_text(good)
    server.upkeep()
    assert "settings" not in server.troubles()


@pytest.mark.system
def test_a_server_starts_after_a_failed_save_and_by_hand_stops_at_a_mistake(city):
    prepend(city.toml, PAIR)
    city.start()
    wait_for((city.folder / config.LAST_GOOD).exists)
    city.stop()
    city.toml.write_text("")
    city.start().enrol("pi")
    wait_for(lambda: "server.toml is empty" in city.command("status", check=False).stdout)
    city.stop()
    city.toml.write_text("hots = 1\n")
    assert "Did you mean 'host'" in city.command("run", check=False).stderr
