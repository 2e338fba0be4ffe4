"""`pqcity server trial`, with real processes."""

import json
from contextlib import closing

import pytest

from support.city import City, free_ports, pqcity, prepend, wait_for
from support.release import released

PAIRS = "--pair", "ml-kem-768, ml-dsa-44", "--pair", "ML-KEM-1024,ML-DSA-87"


def spoke(city, nodes):
    wait_for(lambda: len(city.rows("SELECT DISTINCT node FROM timings")) == nodes)


@pytest.mark.system
def test_quiet_nodes_on_every_transport_take_part(tmp_path):
    with closing(City(tmp_path, coap_port=free_ports(1)[0])) as city:
        city.start()
        for name in ("mqtt", "http", "coap"):
            toml = f'transport = "{name}"\ndevice = "on {name}"'
            city.start_node(city.enrol(f"north-{name}", toml))
        city.enrol("north-new"), city.enrol("south")
        spoke(city, 3)
        done = city.command("trial", "--node", "north-*", *PAIRS, "--bytes", 500, "--json")
        found = json.loads(done.stdout)
        assert "180 of 180 messages" in done.stderr
        assert [(each["device"], each["kem"], each["messages"]) for each in found["results"]] == [
            (f"on {name}", kem, 30)
            for name in ("coap", "http", "mqtt")
            for kem in ("ML-KEM-768", "ML-KEM-1024")
        ]
        for each in found["results"]:
            steps = each["steps_ns"].values()
            assert len(steps) == 8 and all(0 < s["low"] <= s["median"] <= s["high"] for s in steps)
            assert 500 < each["wire_bytes"] - each["pair_bytes"] < 900
        assert [(s["node"], s["cause"]) for s in found["shortfalls"]] == [
            ("north-new", "It has never run.")
        ]
        shown = city.command("trial", "--node", "north-mqtt", *PAIRS, "--messages", 2).stdout
        assert all(words in shown for words in ("On on mqtt", "decapsulate", "too few to rank"))
        log = city.command("export", "--format", "client-log", "--node", "north-http").stdout
        assert log.count("ML-DSA-87") == 30
        assert not city.count() and "Findings: 0" in city.command("audit").stdout


@pytest.mark.system
def test_nodes_that_are_off_refuse_or_are_of_the_last_release_are_named(city):
    city.start()
    old = city.root / "old"
    pqcity("node", "enroll", city.invite("old").text(), "--dir", old, program=released())
    running = city.spawn("node", "run", "--dir", old, log="old", program=released())
    off = city.start_node(city.enrol("off"))
    city.start_node(city.enrol("strict", 'allow = ["X-Wing", "ML-DSA-65"]'))
    spoke(city, 3)
    off.kill()
    done = city.command("trial", "--node", "*", *PAIRS, "--wait", 10, check=False)
    causes = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert done.returncode == 1 and "runs no trials" in causes["old"]
    assert "did not answer" in causes["off"] and "`allow`" in causes["strict"]
    assert running.poll() is None and not city.count("refusals")
    prepend(old / "node.toml", 'kem = "ML-KEM-768"')
    wait_for(lambda: city.count("timings WHERE kem = 'ML-KEM-768'"))
    assert city.count("trial") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--node", "pi", "--pair", "X-Wing"), "is no pair"),
        (("--node", "pi", "--pair", "ML-DSA-44,X-Wing"), "not a kem"),
        (("--node", "po", *PAIRS), "no node 'po'"),
        (("--node", "pi", *PAIRS), "not running"),
        (PAIRS, "choose them"),
    ],
)
def test_mistakes(server, arguments, words):
    server.enrol("pi")
    done = pqcity("server", "trial", "--dir", server.folder, *arguments, check=False)
    assert done.returncode and words in done.stderr and not server.count("trial")
