"""The two promises, held against the earlier releases' own code: nodes of the last one work with
today's server, and what either stored opens whole. Those of the first wait for their upgrade."""

import json
import sqlite3
from contextlib import closing

import pytest
import requests

from support.city import (
    PQCITY,
    City,
    free_ports,
    observation,
    pqcity,
    prepend,
    wait_for,
    write_page,
)
from support.compiled import needs_core
from support.release import FIRST, LAST, released

pytestmark = pytest.mark.system
VIEWS = ("readings", "versions", "series", "timings", "refusals", "nodes")


def view(city, name, columns="*"):
    """Through SQLite alone, as a user's program reads it."""
    path = city.folder / "data" / "telemetry.db"
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        cursor = db.execute(f"SELECT {columns} FROM {name} ORDER BY 1, 2")
        return ", ".join(column[0] for column in cursor.description), cursor.fetchall()


def stored(city):
    return sorted(int(id) for id, _ in view(city, "readings", "observation_id, node")[1])


def enrol(city, name, program):
    token = city.command("invite", name).stdout.strip()
    pqcity("node", "enroll", token, "--dir", city.root / name, program=program)
    return city.root / name


def deliver(city, node, ids, program, *flags):
    page = write_page(city.root / f"{ids.start}.json", ids)
    city.deliver(node, page, "--batch-size", 10, *flags, program=program)


def append(log, ids):
    with log.open("a") as file:
        file.writelines(json.dumps(observation(id)) + "\n" for id in ids)


def follow(city, node, log, program, *flags):
    """Starts a node that sends each line of `log` as a batch."""
    prepend(node / "node.toml", "batch_size = 1")
    with (node / "node.toml").open("a") as file:
        file.write(f'[[source]]\nurl = "{log}"\ninterval = 1\n')
    return city.spawn("node", "run", "--dir", node, *flags, log=node.name, program=program)


def status(node, program):
    return json.loads(pqcity("node", "status", "--dir", node, "--json", program=program).stdout)


def upgrade_server(city):
    city.stop()
    city.program = PQCITY
    city.start()


def proved(city, *what):
    """What `verify` prints for a new proof."""
    city.command("prove", "--node", "pi", *what, "--out", proof := city.root / "new.proof")
    root = city.command("fingerprint").stdout.strip()
    return json.loads(pqcity("verify", proof, "--root", root).stdout)


def assert_sound(city, readings):
    assert stored(city) == list(range(readings)) and len(view(city, "versions")[1]) == readings
    summary = f"Readings proved: {readings}. Not yet proved: 0. Findings: 0."
    assert summary in city.command("audit").stdout
    assert not [row for row in view(city, "refusals", "reason, suspicious")[1] if row[1]]


@pytest.mark.parametrize("transport", ["mqtt", "http", "coap"])
def test_a_node_of_the_last_release_delivers_in_every_mode(tmp_path, transport):
    old = released(LAST)
    with closing(City(tmp_path, coap_port=free_ports(1)[0])) as city:
        node = enrol(city.start(), "pi", old)
        prepend(node / "node.toml", f'transport = "{transport}"')
        for number, mode in enumerate(("auto", "message", "channel")):
            deliver(city, node, range(30 * number, 30 * number + 30), old, "--mode", mode)
            if mode == "message":
                city.command("rotate", "--erase-now")
        assert_sound(city, 90)
        carried = set(view(city, "timings", "mode, transport")[1])
        assert carried == {("message", transport), ("channel", transport)}
        assert proved(city, "--since", "2020-01-01")["complete"]
        doctor = pqcity("node", "doctor", "--dir", node, program=old, check=False).stdout
        assert "the server proved itself" in doctor


def test_a_running_node_of_the_last_release_carries_on_through_the_servers_upgrade(tmp_path):
    old, log = released(LAST), tmp_path / "log.jsonl"
    with closing(City(tmp_path, old)) as city:
        append(log, range(5))
        follow(city, node := enrol(city.start(), "pi", old), log, old)
        wait_for(lambda: len(stored(city)) == 5)
        upgrade_server(city)
        append(log, range(5, 10))
        wait_for(lambda: len(stored(city)) == 10)
        assert proved(city, "--since", "2020-01-01", "--wait", 60)["complete"]  # it is asked
        assert_sound(city, 10)

        with city.toml.open("a") as file:
            file.write('[[node]]\nmatch = "pi"\nkem = "ML-KEM-1024"\n')
        wait_for(lambda: view(city, "nodes", "settings, kem")[1] == [("applied", "ML-KEM-1024")])
        city.command("revoke", "pi")
        append(log, [10])
        wait_for(lambda: "revoked" in (status(node, old)["refusal"] or ""))
        assert len(stored(city)) == 10


@pytest.mark.parametrize(("mode", "transport"), [("channel", "mqtt"), ("message", "http")])
def test_a_node_of_the_first_release_is_refused_and_loses_nothing(tmp_path, mode, transport):
    old, log = released(FIRST), tmp_path / "log.jsonl"
    with closing(City(tmp_path, old)) as city:
        append(log, range(5))
        node = enrol(city.start(), "pi", old)
        running = follow(city, node, log, old, "--mode", mode, "--transport", transport)
        wait_for(lambda: len(stored(city)) == 5 and not status(node, old)["backlog"])
        assert any(not flag for flag, _ in view(city, "readings", "proved, id")[1]) == (
            mode == "channel"
        )

        upgrade_server(city)
        append(log, [5])  # a message that is sealed before the node has heard is still stored
        wait_for(
            lambda: "Upgrade the node" in (view(city, "nodes", "refusal, node")[1][0][0] or "")
        )
        wait_for(lambda: "unknown-version" in city.log("pi"))
        wait_for(
            lambda: "first release" in city.command("nodes").stdout
        )  # the watcher's next round
        assert "first release" in city.command("status", check=False).stdout
        for page in ("", "nodes/pi"):
            assert "first release" in requests.get(f"http://127.0.0.1:{city.web_port}/{page}").text
        before = len(stored(city))
        assert before == 5 + (mode == "message")
        append(log, range(6, 20))
        wait_for(lambda: status(node, old)["backlog"] == 20 - before)
        running.kill()
        running.wait()
        refused = pqcity("node", "run", "--dir", node, "--once", program=old, check=False)
        assert refused.returncode == 1 and "unknown-version" in refused.stderr
        figures = status(node, old)
        assert [figures[key] for key in ("backlog", "lost", "quarantined")] == [20 - before, 0, 0]
        assert len(stored(city)) == before

        (node / "node.toml").write_text("")  # so only the outbox has the rest
        pqcity("node", "run", "--dir", node, "--once")
        assert_sound(city, 20)
        assert view(city, "nodes", "node, refusal")[1] == [("pi", None)]
        for id in (3, 19):
            assert json.loads(proved(city, "--observation", id)["json"]) == observation(id)


def test_a_token_that_the_first_release_cannot_use_works_after_its_upgrade(city):
    enroll = "node", "enroll", city.start().invite("pi").text(), "--dir", city.root / "pi"
    assert "unknown-version" in pqcity(*enroll, program=released(FIRST), check=False).stderr
    assert "pi cannot enrol until" in city.log("server") and not city.count("nodes")
    pqcity(*enroll)
    deliver(city, city.root / "pi", range(10), PQCITY)
    assert_sound(city, 10)


def test_a_node_that_is_upgraded_before_a_server_of_the_first_release_waits_for_it(tmp_path):
    with closing(City(tmp_path, released(FIRST))) as city:
        node = enrol(city.start(), "pi", released(FIRST))
        page = write_page(tmp_path / "page.json", range(10))
        assert "Upgrade the server" in city.deliver(node, page, check=False).stderr
        enroll = "node", "enroll", city.command("invite", "new").stdout.strip()
        refused = pqcity(*enroll, "--dir", tmp_path / "new", check=False)
        assert "use the same token again" in refused.stderr and not stored(city)
        upgrade_server(city)
        pqcity(*enroll, "--dir", tmp_path / "new")
        city.deliver(node, page)
        assert_sound(city, 10)


@pytest.mark.parametrize("commit", [FIRST, LAST])
def test_folders_of_an_earlier_release_open_whole(tmp_path, commit):
    old, backup, proof = released(commit), tmp_path / "city.backup", tmp_path / "old.proof"
    with closing(City(tmp_path, old)) as city:
        node, stolen = enrol(city.start(), "pi", old), enrol(city, "stolen", old)
        deliver(city, node, range(30), old, "--mode", "channel")
        deliver(city, stolen, range(30, 40), old)
        city.command("revoke", "stolen")
        invite = city.command("invite", "later").stdout.strip()
        city.command("prove", "--node", "pi", "--observation", 25, "--out", proof)
        city.command("backup", backup)
        root = city.command("fingerprint").stdout.strip()
        city.stop()

        # Readings that the old node captures while the server is away.
        page = write_page(tmp_path / "40.json", range(40, 50))
        running = city.spawn("node", "run", "--dir", node, "--source", page, log="pi", program=old)
        wait_for(lambda: status(node, old)["backlog"] == 10)
        running.terminate()
        running.wait()
        before = {name: view(city, name) for name in VIEWS}

        city.program = PQCITY
        city.start()
        assert {name: view(city, name, before[name][0]) for name in VIEWS} == before
        pqcity("node", "run", "--dir", node, "--once")
        deliver(city, node, range(30), PQCITY)  # the same file is the same source
        pqcity("node", "enroll", invite, "--dir", tmp_path / "later")
        assert stored(city) == list(range(50))
        assert len(view(city, "versions")[1]) == 50
        assert ("stolen", "revoked") in view(city, "nodes", "node, state")[1]
        assert "Readings proved: 50." in city.command("audit").stdout
        shown = pqcity("verify", proof, "--root", root, check=False)
        assert shown.returncode == {FIRST: 3, LAST: 0}[commit]
        assert json.loads(shown.stdout)["json"] == proved(city, "--observation", 25)["json"]
        assert json.loads(json.loads(shown.stdout)["json"])["@iot.id"] == 25
        city.stop()

        city.command("restore", backup)
        assert view(city, "versions", before["versions"][0]) == before["versions"]
        city.start()
        pqcity("node", "run", "--dir", node, "--once")
        assert stored(city) == list(range(50))
        assert "Findings: 0." in city.command("audit").stdout


@needs_core
def test_hqc_of_2023_and_pqcleans_falcon_keys_outlast_both_upgrades(tmp_path):
    old, pair = released(LAST), ("--kem", "HQC-128", "--signature", "Falcon-512")
    with closing(City(tmp_path, old)) as city:
        node = enrol(city.start(), "pi", old)
        deliver(city, node, range(10), old, "--mode", "message", *pair)
        upgrade_server(city)
        deliver(city, node, range(10, 20), old, "--mode", "message", *pair)
        deliver(city, node, range(20, 30), PQCITY, "--mode", "message", *pair)
        deliver(city, node, range(30, 40), PQCITY, "--mode", "message", *pair, "--kem", "HQC-1")
        assert_sound(city, 40)
        used = set(view(city, "timings", "kem, signature")[1])
        assert used == {("HQC-128", "Falcon-512"), ("HQC-1", "Falcon-512")}
