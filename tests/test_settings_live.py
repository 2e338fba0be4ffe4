"""Real nodes that take their settings from a real server, and say why they cannot deliver."""

import json
import time
from contextlib import closing

import pytest

from pqcity_core.disk import files
from pqcity_node.upkeep import status
from support.city import City, free_ports, pqcity, prepend, wait_for
from support.sensorthings import Service

pytestmark = pytest.mark.system
SECRET = "correct-horse-battery"


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    with closing(City(tmp_path_factory.mktemp("city"))) as city:
        prepend(city.toml, f"coap_port = {free_ports(1)[0]}")
        city.plain_toml = city.toml.read_text()
        yield city.start()


@pytest.fixture
def source():
    with Service() as service:
        service.now = None
        service.put(1, int(time.time()) - 60, 21.5)
        yield service


def section(city, name, keys, url=None):
    if url:
        keys += f'\n[[node.source]]\nurl = "{url}"\nusername = "city"\npassword = "{SECRET}"'
    files.write(city.toml, f'{city.plain_toml}\n[[node]]\nmatch = "{name}"\n{keys}\n'.encode())


def seen(city, name, columns):
    return city.rows(f"SELECT {columns} FROM nodes WHERE node = ?", name)[0]


def stored(city, name):
    return city.count(f"readings WHERE node = '{name}'")


@pytest.mark.parametrize("transport", ["mqtt", "http", "coap"])
def test_once_gets_its_source_from_the_server_and_delivers(city, source, transport):
    name = f"once-{transport}"
    folder, flags = city.enrol(name), ("--once", "--transport", transport)

    def run_with(keys, url, **how):
        section(city, name, keys, url)
        wait_for(lambda: seen(city, name, "settings") == ("pending",))
        return pqcity("node", "run", "--dir", folder, *flags, **how)

    if transport == "http":  # a kept source that fails must not keep its mended form away
        source.intercept = lambda _: (401, b"{}")
        assert "HTTP 401" in run_with("", f"{source.url}?old", check=False).stderr
        source.intercept = lambda _: None
    said = run_with('kem = "ML-KEM-1024"', source.url).stderr
    assert city.count(f"readings WHERE node = '{name}' AND proved = 1") == 1
    assert seen(city, name, "settings, kem, source_errors") == ("applied", "ML-KEM-1024", None)
    assert "no [[source]]" not in said and SECRET not in said + city.log("server")
    prepend(folder / "node.toml", f'transport = "{transport}"')
    found = pqcity("node", "doctor", "--dir", folder).stdout
    assert "kem = ML-KEM-1024, from the server" in found and "ok    source" in found


def test_once_tells_the_server_of_the_rows_that_it_lost(city, tmp_path):
    folder, log = city.enrol("lossy"), tmp_path / "log.csv"
    log.write_text("time,a\n2026-01-01T00:00Z,1\nnever,2\n2026-01-01T02:00Z,3\n")
    with (folder / "node.toml").open("a") as settings:
        settings.write(f'[[source]]\ntype = "csv"\npath = "{log}"\n')
    pqcity("node", "run", "--dir", folder, "--once")
    assert (stored(city, "lossy"), seen(city, "lossy", "lost, backlog")) == (2, (1, 0))


def test_a_running_node_is_given_a_source_and_then_learns_that_it_is_revoked(city, source):
    folder = city.enrol("running")
    node = city.start_node(folder)
    wait_for(lambda: seen(city, "running", "version")[0])
    section(city, "running", "flush_interval = 0", source.url)
    wait_for(lambda: stored(city, "running") and seen(city, "running", "settings") == ("applied",))
    shown = json.loads(pqcity("node", "status", "--json", "--dir", folder).stdout)["settings"]
    assert shown[0] == {"key": "flush_interval", "value": 0, "origin": "the server"}

    city.command("revoke", "running")
    wait_for(lambda: "has revoked" in city.log("running") and city.refused("revoked"))
    assert "has revoked" in status.report(folder).refusal
    node.terminate()
    assert node.wait(30) == 0
    assert "has revoked" in "".join(status.lines(status.report(folder)))
    done = pqcity("node", "run", "--once", "--dir", folder, check=False)
    assert done.returncode == 1 and "has revoked" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("role", ["node", "gateway"])
def test_a_broken_node_toml_fails_in_one_line_and_the_server_is_told_once(city, role):
    name = f"broken-{role}"
    folder, told = city.enrol(name, "bach_size = 5"), []
    for _ in range(2):
        done = pqcity(role, "run", "--dir", folder, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "batch_size" in done.stderr
        told.append(seen(city, name, "refusal, refused_at"))
    assert told[0] == told[1] and "node.toml is broken" in told[0][0]
    (folder / "node.toml").write_text("")
    assert "no [[source]]" in pqcity("node", "run", "--once", "--dir", folder).stderr
    assert seen(city, name, "refusal") == (None,)
