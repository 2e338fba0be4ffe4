"""A city of the last release moves to hybrids, with real processes and one node left behind."""

import json
from contextlib import closing

import pytest

from support.city import PQCITY, City, pqcity, prepend, write_page
from support.release import LAST, released

pytestmark = pytest.mark.system
STRICT = 'kem = "ML-KEM-1024"\nsignature = "ML-DSA-87"\nallow = ["ML-KEM-1024", "ML-DSA-87"]'


def test_a_node_of_the_last_release_delivers_throughout_and_follows_once_upgraded(tmp_path):
    old, sent = released(LAST), []

    def deliver(name, program):
        sent.append(page := write_page(tmp_path / f"{len(sent)}.json", [len(sent)]))
        city.deliver(tmp_path / name, page, program=program)
        assert city.count("readings WHERE proved = 1") == len(sent)

    def enrol(name, **how):
        token = city.command("invite", name).stdout.strip()
        return pqcity("node", "enroll", token, "--dir", tmp_path / name, program=old, **how)

    def waiting():
        nodes = json.loads(city.command("policy", "--json").stdout)["nodes"]
        return {each["node"]: each["waiting"] for each in nodes if each["waiting"]}

    with closing(City(tmp_path, old)) as city:
        prepend(city.toml, STRICT)
        city.start()
        enrol("first")
        city.stop()
        city.program = PQCITY
        assert "The root is ML-DSA-65" in city.command("doctor", check=False).stdout
        city.start()
        enrol("second")
        deliver("first", old)
        root = city.command("fingerprint").stdout.strip()

        city.command("rotate", "--policy", "hybrid", "--erase-now")
        deliver("second", PQCITY)
        deliver("first", old)
        assert waiting() == {"first": "its release cannot follow: upgrade it"}
        assert "unknown-version" in enrol("third", check=False).stderr
        city.command("rotate", "--root")
        deliver("first", old)
        deliver("first", PQCITY)
        assert not waiting()

        assert "Findings: 0." in city.command("audit").stdout
        city.command("prove", "--node", "first", "--since", "2020-01-01", "--out", tmp_path / "p")
        proved = json.loads(pqcity("verify", tmp_path / "p", "--root", root).stdout)
        assert len(proved["readings"]) == 4 and len(proved["algorithms"]["identity"]) == 2
