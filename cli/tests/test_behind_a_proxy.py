"""The demo and the benchmarks talk to themselves on loopback, which a site's proxy cannot reach."""

import os
import socket

import pytest

from support.city import pqcity, write_page


@pytest.fixture
def environment():
    """With a proxy that refuses every connection, and no Mosquitto, so that all goes by HTTP."""
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        others = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        yield others | {
            "http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}",
            "PQCITY_MOSQUITTO": "absent",
        }


@pytest.mark.system
def test_the_demo_runs(tmp_path, environment):
    page = write_page(tmp_path / "page.json", range(3))
    shown = pqcity("demo", "--seconds", 0, "--source", page, env=environment).stdout
    assert ["readings", "3"] in [line.split() for line in shown.splitlines()]


@pytest.mark.system
def test_a_benchmark_runs(tmp_path, environment):
    options = "--kem=ML-KEM-768", "--transport=http", "--compression", "--runs=1"
    assert "Round trip" in pqcity("bench", "pairs", *options, cwd=tmp_path, env=environment).stdout
