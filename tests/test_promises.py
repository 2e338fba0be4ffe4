"""The two promises, held against the first release's own code: its programs keep working with
today's, and what it stored opens whole."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.city import PQCITY, City, pqcity, wait_for, write_page
from support.release import FIRST, released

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


@pytest.mark.parametrize("older", ["node", "server"])
def test_a_node_and_a_server_of_different_releases_work_together(tmp_path, older):
    nodes, servers = (released(), PQCITY) if older == "node" else (PQCITY, released())
    with closing(City(tmp_path, servers)) as city:
        node = enrol(city.start(), "pi", nodes)
        deliver(city, node, range(30), nodes)
        deliver(city, node, range(30, 60), nodes, "--mode", "channel")
        city.command("rotate", "--root", "--erase-now")
        deliver(city, node, range(60, 90), nodes, "--mode", "channel", "--transport", "http")
        assert stored(city) == list(range(90))
        assert {mode for mode, _ in view(city, "timings", "mode, node")[1]} == {
            "message",
            "channel",
        }
        assert (
            "Readings proved: 90. Not yet proved: 0. Findings: 0." in city.command("audit").stdout
        )
        assert not [row for row in view(city, "refusals", "reason, suspicious")[1] if row[1]]


def test_folders_of_the_first_release_open_whole(tmp_path):
    old, backup, proof = released(FIRST), tmp_path / "city.backup", tmp_path / "old.proof"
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
        status = ("node", "status", "--dir", node, "--json")
        wait_for(lambda: json.loads(pqcity(*status, program=old).stdout)["backlog"] == 10)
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
        proved = json.loads(pqcity("verify", proof, "--root", root).stdout)
        assert json.loads(proved["json"])["@iot.id"] == 25
        city.stop()

        city.command("restore", backup)
        assert view(city, "versions", before["versions"][0]) == before["versions"]
        city.start()
        pqcity("node", "run", "--dir", node, "--once")
        assert stored(city) == list(range(50))
        assert "Findings: 0." in city.command("audit").stdout
