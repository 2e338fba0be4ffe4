"""The server's listings and small edits, and what still works beside a mistake in server.toml."""

import json
import logging
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
from click.testing import CliRunner

import pqcity_crypto as crypto
from pqcity.server import server as commands
from pqcity_core.machine import free_ports
from pqcity_core.protocol.records import Kind, Record, SeriesInfo, Status
from pqcity_server.control import registry
from pqcity_server.store import cursors
from support.city import prepend
from support.simulator import Server, reading


@pytest.fixture
def server(tmp_path, new_database):
    """On ports of its own, since `doctor` tries them. The node `pi` has delivered two series."""
    ports = dict(zip(("http_port", "mqtt_port", "web_port"), free_ports(3), strict=True))
    with closing(Server(tmp_path, database=new_database(), **ports)) as server:
        node = server.enrol("pi")
        info = msgspec.json.encode(SeriesInfo("Market square", "NO2", "µg/m³"))
        node.capture(Record(Kind.SERIES, "1", info), reading(1, 40), reading(2, 1013.4))
        node.capture(reading(3, 7, series="2"))
        node.drain()
        yield server
    logging.disable(logging.NOTSET)


def attempt(server, *words):
    return CliRunner().invoke(commands, [*map(str, words), "--dir", server.folder])


def say(server, *words):
    done = attempt(server, *words)
    assert done.exit_code == 0, done.exception
    return json.loads(done.stdout) if "--json" in words else done.stdout


def append(server, toml):
    with (server.folder / "server.toml").open("a") as file:
        file.write(toml)


def test_nodes_keeps_its_keys_and_one_node_shows_in_full(server):
    status = Status(lost=4, source_errors={"air": "no Datastream 7\x1b[2J"})
    server.nodes[0].sender.beat(msgspec.json.encode(status))
    server.nodes[0].settle()
    (row,) = say(server, "nodes", "--json")
    released = "node", "state", "last_seen", "kem", "signature", "backlog", "source_errors"
    assert row.keys() >= set(released) and row["lost"] == 4
    assert "says why. (+1 more)" in say(server, "nodes")
    assert "Source air: no Datastream 7[2J (since" in say(server, "nodes", "pi")
    one = say(server, "nodes", "pi", "--json")
    assert [(s["source"], s["series"], bool(s["error"])) for s in one["sources"]] == [
        ("air", 0, True),
        ("test", 2, False),
    ]
    assert "active since" in (text := say(server, "nodes", "pi")) and "\x1b" not in text
    assert "No node is called" in str(attempt(server, "nodes", "py").exception)


def test_series_are_found_by_words_and_patterns(server):
    append(server, '[[series]]\nseries = 1\ndistrict = "Old town"\nhigh = 200\n')
    server.upkeep()
    for words, values in [
        ((), [1013.4, 7]),
        (("no2 MARKET",), [1013.4]),
        (("--name", "square", "--district", "old*"), [1013.4]),
        (("--node", "a", "--node", "p?"), [1013.4, 7]),
        (("--node", "p"), []),
    ]:
        assert [row["value"] for row in say(server, "series", *words, "--json")] == values
    assert (
        "1013.4  µg/m³" in (text := say(server, "series")) and "above its high limit of 200" in text
    )


def test_invites_lists_those_not_used(server):
    say(server, "invite", "a", "b")
    say(server, "revoke", "b")
    registry.invite(server.folder, ["c"], hours=-1)
    listed = [(row["node"], row["state"]) for row in say(server, "invites", "--json")]
    assert listed == [("a", "open"), ("c", "expired")] and "6 days" in say(server, "invites")


@pytest.mark.parametrize(
    "own",
    [
        "",
        '[[node]]\r\nmatch = "pi"  # ours\r\n[[node.source]]\r\nurl = "https://example.org"\r\n',
        '[[node]]\nmatch = "pi"\n[web]\n[[node]]\nmatch = ["p*"]\nlabel = "x"\nretired = false\n',
        'node = [{match = "other", label = "x"}]\n',
    ],
)
def test_label_and_retire_edit_server_toml_and_keep_the_rest(server, own):
    path = server.folder / "server.toml"
    append(server, own)
    path.chmod(0o640)
    comments = [line for line in path.read_text().splitlines() if "#" in line]
    for words in [("label", "pi", "Pier"), ("label", "pi", 'Town "hall"'), ("retire", "pi")]:
        say(server, *words)
    assert server.db.rows("SELECT label, state FROM nodes") == [('Town "hall"', "retired")]
    say(server, "retire", "pi", "--undo")
    say(server, "retire", "pi", "--series", "2")
    server.restart()
    assert server.db.rows("SELECT series FROM series WHERE retired = 1") == [("2",)]
    assert [line for line in path.read_text().splitlines() if "#" in line] == comments
    assert len(tomllib.loads(path.read_text())["node"]) == own.count("match") + (
        "source" not in own
    )
    assert path.stat().st_mode & 0o777 == 0o640
    assert attempt(server, "retire", "py").exit_code == 1


def test_status_of_a_stopped_server(server):
    server.configure('forward = [{type = "webhook", url = "https://x.invalid/", name = "hook"}]')
    server.nodes[0].capture(reading(9))
    server.nodes[0].drain()
    cursors.note_error(server.db, "hook", "HTTP 503")
    report = say(server, "status", "--json")
    assert (report["running"], report["ingesting"], report["last_backup"]) == (False, False, None)
    assert (report["nodes"]["active"], report["readings_last_day"]) == (1, 4)
    assert [key["kind"] for key in report["keys"]] == ["root", "kem"]
    assert "waiting; HTTP 503" in say(server, "status")


def test_doctor_names_what_matches_nothing_and_what_has_an_advisory(server):
    prepend(server.folder / "server.toml", 'kem = "HQC-128"')
    append(
        server,
        """[[series]]\nnode = "p*"\nname = "n"\n[[series]]\nnode = "old-*"\nname = "n"
        [[series]]\nnode = "pi"\ncontinues = "gone"\n[[node]]\nmatch = ["pi", "north-*"]""",
    )
    (server.folder / "keys" / "roots.json").chmod(0o644)
    done = attempt(server, "doctor", "--json")
    findings = [tuple(each.values()) for each in json.loads(done.stdout)]
    assert done.exit_code == 1 and [f[1] for f in findings if f[0] == "FAIL"] == ["server"]
    warnings = [text for verdict, about, text in findings if verdict == "warn" and about != "core"]
    expected = ["none yet", '"north-*" matches no', '"old-*") matches no', "`continues`"]
    expected += ["CVE-2025-48946", "CVE-2025-52473", "chmod 600", "next root"]
    assert [word in text for word, text in zip(expected, warnings, strict=True)] == [True] * 8


def test_the_inventory_is_valid_cyclonedx_and_says_who_uses_what(server):
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    node = server.enrol("hq", kem="HQC-128", signature="Falcon-512", mode=None)
    node.capture(reading(1))
    node.drain()
    server.enrol("boxed")
    server.revoke("pi")
    (server.folder / "keys" / "broker.crt").touch()
    text = say(server, "inventory")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    bill = json.loads(text)
    uses = {each["ref"]: each.get("dependsOn") or each["provides"] for each in bill["dependencies"]}
    refs = {each["bom-ref"] for each in bill["components"]}
    assert {ref for each in uses.values() for ref in each} | uses.keys() == refs | {"server"}
    falcon = crypto.signature("Falcon-512").backend  # an optional wheel may provide it
    assert {"algorithm/HQC-128@pqclean", f"algorithm/Falcon-512@{falcon}"} < set(uses["node/hq"])
    assert "node/pi" not in uses and len(uses["node/boxed"]) == 1
    assert len(bill["vulnerabilities"]) == 2 and "(server), hq" in say(
        server, "inventory", "--table"
    )


@pytest.mark.parametrize(
    "mistake", ["retension_days = 30", "rotate_days = soon", "grace_days = -1"]
)
def test_a_mistake_in_server_toml_blocks_no_rescue_and_shows(server, tmp_path, mistake):
    prepend(server.folder / "server.toml", mistake)
    say(server, "backup", tmp_path / "city.backup")
    say(server, "revoke", "pi")
    assert say(server, "nodes", "--json")[0]["state"] == "revoked"
    for words in ["audit"], ["series"], ["invites"], ["inventory"], ["invite", "new"]:
        say(server, *words)
    assert "server.toml" in say(server, "status", "--json")["troubles"][0]["cause"]
    assert "FAIL  settings" in attempt(server, "doctor").stdout


def test_beside_a_mistake_a_proof_has_the_last_good_unit(server, tmp_path):
    append(server, '[[series]]\nseries = 1\nunit = "ppb"\n')
    server.upkeep()
    append(server, "unti = 'ppm'\n")
    say(server, "prove", "--node", "pi", "--observation", 1, "--out", tmp_path / "proof")
    assert b"ppb" in (tmp_path / "proof").read_bytes()


def test_a_node_can_be_revoked_with_no_good_settings_at_all(server):
    (server.folder / "last-good.toml").unlink()
    (server.folder / "server.toml").write_bytes(bytes(500))
    for words in ["revoke", "pi"], ["invites"], ["fingerprint"]:
        say(server, *words)
    assert server.authority.policy().active == {}


def test_asking_whether_a_server_runs_never_keeps_one_from_starting(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(lambda: [registry.is_running(tmp_path) for _ in range(1500)])]
        while not asking[0].done():
            registry.lock(tmp_path).close()
    with registry.lock(tmp_path):
        assert registry.is_running(tmp_path)


@pytest.mark.system
def test_doctor_passes_a_new_running_server_and_fails_a_stopped_one(city):
    assert "warn  backup" in city.start().command("doctor").stdout
    assert "running and ingesting" in city.command("status").stdout
    city.stop()
    done = city.command("doctor", check=False)
    assert done.returncode == 1 and "not running" in done.stdout


def test_a_restore_says_if_the_copy_will_reach_the_real_recipients(server, tmp_path_factory):
    def restored():
        spare = tmp_path_factory.mktemp("spare")
        say(server, "backup", file := spare / "city.backup")
        words = ["restore", str(file), "--dir", spare / "server", "--database", "sqlite"]
        return CliRunner().invoke(commands, words, catch_exceptions=False).stdout

    assert "sends notices" not in restored()
    server.configure('notify = ["json://127.0.0.1:9/"]')
    assert "sends notices" in restored()


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_an_erasure_that_is_run_again_takes_no_series_by_its_name(
    server, monkeypatch, is_cut_short
):
    server.configure('series = [{node = "pi", series = "2", name = "1"}]')
    words = ("erase", "--node", "pi", "--series", "1", "--yes")
    with monkeypatch.context() as patched:
        if is_cut_short:
            patched.setattr(type(server.db), "purge", lambda _: "The database is busy.")
        assert "Erased 2 readings" in attempt(server, *words).stdout
    again = attempt(server, *words)
    assert again.exit_code == 0 if is_cut_short else "it was erased" in str(again.exception)
    assert server.values() == {"3": 7}
    assert "Erased 1 readings" in say(server, "erase", "--node", "pi", "--series", "2", "--yes")
