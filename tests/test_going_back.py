"""Erasures and revocations across an upgrade and a snapshot, with real processes."""

import json
import shutil
import time
from contextlib import closing

import pytest

from pqcity_node.uplink.credentials import Credentials
from pqcity_server.control.authority import Authority
from pqcity_server.control.ledger_copy import LedgerCopy
from pqcity_server.store import open_store
from support.city import PQCITY, City, observation, pqcity, wait_for, write_page
from support.release import released

pytestmark = pytest.mark.system


def holds_the_latest(city, node):
    with open_store(city.folder, read_only=True) as db:
        id = LedgerCopy(Authority(city.folder), db).id()
    return Credentials(node).membership.ledger_copy.startswith(id)


def test_a_running_holder_undoes_a_snapshot(city, tmp_path):
    holder = city.start().enrol("holder", "heartbeat_interval = 1")
    stolen, flat = city.enrol("stolen"), city.enrol("flat")
    city.deliver(flat, write_page(tmp_path / "flat.json", range(5)))
    (log := tmp_path / "log.jsonl").touch()
    city.start_node(holder, "--source", log)
    city.stop()
    shutil.copytree(city.folder, tmp_path / "snapshot")
    city.start().command("revoke", "stolen")
    city.command("erase", "--node", "flat", "--yes")
    wait_for(lambda: holds_the_latest(city, holder))
    city.stop()
    shutil.rmtree(city.folder)
    shutil.copytree(tmp_path / "snapshot", city.folder)
    city.start()
    wait_for(lambda: city.count("nodes WHERE state = 'revoked'") and not city.count())
    assert city.deliver(stolen, tmp_path / "flat.json", check=False).returncode
    said = "Revoked again: stolen. Erased again from: flat."
    wait_for(lambda: said in " ".join(city.command("status", check=False).stdout.split()))
    assert city.count() == 0 and "Findings: 0" in city.command("audit").stdout


@pytest.mark.parametrize("flags", [(), ("--until", "2099-01-01")])
def test_an_erasure_by_the_last_release_bars_no_more_than_it_took(tmp_path, flags):
    with closing(City(tmp_path, released())) as city:
        token, node = city.start().command("invite", "pi").stdout.strip(), tmp_path / "pi"
        pqcity("node", "enroll", token, "--dir", node, program=released())
        log = tmp_path / "log.jsonl"

        def deliver(*rows):
            with log.open("a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
            city.deliver(node, log, program=released())

        deliver(observation(1))
        city.command("erase", "--node", "pi", *flags, "--yes")
        city.stop()
        city.program = PQCITY
        city.start()
        deliver(observation(2), observation(3, time=time.time() + 1))
        city.deliver(node, write_page(tmp_path / "new.json", range(100, 200)), program=released())
        assert city.count() == 101 and city.refused("erased") == 1
        assert "Findings: 0" in city.command("audit").stdout
