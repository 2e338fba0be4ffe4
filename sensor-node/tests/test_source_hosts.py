"""Where the names in a server's sources lead. The resolver is a stand-in, and so is the network:
an address outside the machine leads to the test's own listener."""

import socket

import pytest

from pqcity_core.errors import PqcityError
from pqcity_node.settings.checks import checked_sources
from pqcity_node.settings.config import NodeConfig
from support.city import free_ports
from support.sensors import modbus_device
from support.sensorthings import NOW, Service

OUTSIDE = "192.0.2.7"
BARRED = [
    ("127.0.0.1", "loopback"),
    ("::ffff:127.0.0.1", "loopback"),
    ("0.0.0.0", "loopback"),
    ("169.254.7.7", "link-local"),
    ("fe80::7", "link-local"),
]


class Network:
    def __init__(self):
        self.names, self.connected = {}, []

    def look_up(self, host, port, *_, **__):
        found = self.names.get(host, [host])
        return [(0, socket.SOCK_STREAM, 0, "", (address, port)) for address in found]

    def connect(self, address, timeout=None, **_):
        self.connected.append(address[0])
        opened = socket.socket()
        opened.connect(("127.0.0.1", address[1]))
        return opened


@pytest.fixture
def network(monkeypatch):
    def install():
        monkeypatch.setattr(socket, "getaddrinfo", network.look_up)
        monkeypatch.setattr(socket, "create_connection", network.connect)
        monkeypatch.setattr("urllib3.util.connection.create_connection", network.connect)

    network = Network()
    network.install = install
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return network


@pytest.fixture
def service(network):
    with Service() as service:
        service.put(1, NOW, 1)
        service.by_name = service.url.replace("127.0.0.1", "sta.example")
        network.install()
        yield service


def check(tmp_path, section, server="http://server.example", **own):
    (settings,) = checked_sources([section], NodeConfig(**own), server)
    return settings.open(tmp_path).check()


@pytest.mark.parametrize(("address", "kind"), BARRED)
@pytest.mark.parametrize("scheme", ["http", "https", "tcp", "rtu+tcp"])
def test_a_name_that_leads_to_the_node_or_its_link_is_refused(
    tmp_path, network, address, kind, scheme
):
    network.install()
    network.names["trap.example"] = [address]
    section = {"url": f"{scheme}://trap.example:{free_ports(1)[0]}", "barred_addresses": []}
    if "tcp" in scheme:
        section |= {"type": "modbus", "registers": [{"name": "a", "address": 0}]}
    with pytest.raises(PqcityError, match=f"leads to a {kind} address.*source_hosts"):
        check(tmp_path, section)
    assert not network.connected


def test_only_the_allowed_addresses_of_a_name_are_used(tmp_path, network):
    (port,) = free_ports(1)
    with modbus_device({1: ([5], [0])}, port):
        network.install()
        network.names["meter.local"] = ["fe80::7", OUTSIDE]
        registers = [{"name": "a", "address": 0}]
        section = {"type": "modbus", "url": f"tcp://meter.local:{port}", "registers": registers}
        assert "gives 1 series" in check(tmp_path, section)
    assert network.connected == [OUTSIDE]


def test_a_name_that_changes_between_requests_is_checked_again(tmp_path, network, service):
    def move_and_redirect(request):
        network.names["sta.example"] = ["127.0.0.1"]
        return 302, b"", ("Location", "/sta/v1.1/moved"), ("Connection", "close")

    network.names["sta.example"] = [OUTSIDE]
    check(tmp_path, {"url": service.by_name})
    service.intercept = move_and_redirect
    with pytest.raises(PqcityError, match="leads to a loopback address"):
        check(tmp_path, {"url": service.by_name})
    assert set(network.connected) == {OUTSIDE}


def test_the_token_url_is_checked(tmp_path, network, service):
    network.names = {"sta.example": [OUTSIDE], "login.example": ["127.0.0.1"]}
    login = service.origin.replace("127.0.0.1", "login.example")
    section = {"url": service.by_name, "token_url": login, "client_id": "a", "client_secret": "b"}
    with pytest.raises(PqcityError, match=r"login\.example leads to a loopback"):
        check(tmp_path, section)
    assert not network.connected


def test_a_proxy_on_the_node_is_used_but_leads_no_name_back(
    tmp_path, network, service, monkeypatch
):
    monkeypatch.setenv("http_proxy", service.origin)
    service.intercept = lambda request: (404, b"")
    network.names["sta.example"] = ["127.0.0.1"]
    with pytest.raises(PqcityError, match="leads to a loopback"):
        check(tmp_path, {"url": service.by_name})
    assert not network.connected
    network.names["sta.example"] = [OUTSIDE]
    with pytest.raises(PqcityError, match="HTTP 404"):
        check(tmp_path, {"url": service.by_name})


@pytest.mark.parametrize(
    "consent", [{"source_hosts": ("sta.example",)}, {"server": "http://localhost:8470"}]
)
def test_loopback_is_allowed_if_listed_or_if_the_server_is_there(
    tmp_path, network, service, consent
):
    network.names["sta.example"] = ["127.0.0.1"]
    check(tmp_path, {"url": service.by_name}, **consent)
    assert service.requests
