"""Proofs and files, through the command, with default settings."""

import csv
import json

import pytest

from support.city import observation, pqcity, wait_for

pytestmark = pytest.mark.system


def test_a_running_node_is_asked_for_its_checkpoint_and_proves_all_when_it_stops(city, tmp_path):
    log, proof = tmp_path / "log.jsonl", tmp_path / "range.proof"

    def add(id):
        with log.open("a") as file:
            print(json.dumps(observation(id)), file=file)
        wait_for(lambda: city.count() == id)

    folder = city.start().enrol("pi", "flush_interval = 0")
    with (folder / "node.toml").open("a") as file:
        file.write(f'[[source]]\nurl = "{log}"\ninterval = 0.1\n')
    node = city.start_node(folder)
    add(1), add(2)
    assert city.count("readings WHERE proved = 0")
    city.command("prove", "--node", "pi", "--observation", 2, "--out", proof)
    root = city.command("fingerprint").stdout.strip()
    single = json.loads(pqcity("verify", proof, "--root", root).stdout)
    assert (
        json.loads(single["json"]) == observation(2)
        and single["received"]
        and not single["revoked"]
    )

    add(3), add(4)
    node.terminate()
    assert node.wait(30) == 0 and city.count("readings WHERE proved = 0") == 0
    city.command("revoke", "pi")
    times = "--since", "2023-11-14T22:13:22Z", "--until", "2024-01-01"
    city.command("prove", "--node", "pi", *times, "--out", proof)
    shown = json.loads(pqcity("verify", proof, "--root", root).stdout)
    assert shown["complete"] and [each["value"] for each in shown["readings"]] == [2, 3, 4]
    assert all(each["revoked"] for each in shown["readings"])
    table = csv.DictReader(pqcity("verify", proof, "--root", root, "--csv").stdout.splitlines())
    assert next((row["observation_id"], row["time"]) for row in table) == (
        "2",
        "2023-11-14T22:13:22Z",
    )


@pytest.mark.parametrize("command", [("export", "--out"), ("backup",), ("prove", "65536", "--out")])
def test_no_command_writes_over_what_cannot_be_made_again(city, tmp_path, command):
    backup, link = tmp_path / "city.backup", tmp_path / "link.csv"
    city.command("backup", backup)
    link.symlink_to(city.folder / "data" / "telemetry.db")
    precious = [
        link,
        city.folder / "data" / "telemetry.db-wal",
        city.folder / "keys" / "roots.json",
    ]
    for path in precious + [backup] * (command[0] != "backup"):
        before = path.read_bytes()
        assert "Choose another name" in city.command(*command, path, check=False).stderr
        assert path.read_bytes() == before


def test_erase_asks_first_and_works_beside_the_running_server(city, tmp_path):
    log, folder = tmp_path / "log.jsonl", city.start().enrol("pi")

    def deliver(series, ids):
        with log.open("a") as file:
            for id in ids:
                row = observation(id) | {"Datastream": {"@iot.id": series}}
                print(json.dumps(row | {"parameters": {"room": f"room {series}"}}), file=file)
        city.deliver(folder, log)

    deliver(1, range(10)), deliver(2, range(10, 15))
    asked = city.command("erase", "--node", "pi", "--series", 2).stdout
    assert "Would erase 5 readings" in asked and city.count() == 15
    done = city.command("erase", "--node", "pi", "--series", 2, "--yes").stdout
    assert "Erased 5 readings" in done and "backups made before now" in done
    deliver(2, range(15, 18)), deliver(1, range(20, 22))
    assert city.rows("SELECT series, count(*) FROM readings GROUP BY 1") == [("1", 12)]
    files = [path for path in city.folder.rglob("*") if path.is_file()]
    assert not any(b"room 2" in path.read_bytes() for path in files)
    assert "8 records were erased" in city.command("audit").stdout
    typo = city.command("erase", "--node", "pie", "--yes", check=False)
    assert typo.returncode == 1 and "no node 'pie'" in typo.stderr
