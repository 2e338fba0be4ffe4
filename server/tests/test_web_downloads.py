"""A series' range as a spreadsheet's CSV, and as a proof of what the node has yet to sign."""

import csv
import io
import time
from datetime import datetime
from urllib.parse import urljoin
from zoneinfo import ZoneInfo

import pytest

from pqcity_core.protocol.proof import verify
from support.simulator import reading
from support.web import link, text_of, web_app

BROWSER = {"Accept": "text/html"}


@pytest.mark.parametrize(
    ("words", "delimiter", "value"),
    [("Readings as CSV", ",", "0.5"), ("CSV with decimal commas", ";", "0,5")],
)
def test_a_day_as_csv_has_the_pages_times(server, words, delimiter, value):
    """On the day when clocks go back."""
    server.configure('zone = "Europe/Berlin"')
    node = server.enrol("pi")
    midnight = datetime(2023, 10, 29, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    node.capture(*(reading(n + 1, n + 0.5, midnight + n * 3600) for n in range(-1, 26)))
    node.drain()
    client = web_app(server).test_client()
    address = link(client, "/series/1?from=2023-10-29&to=2023-10-30", words)
    with client.get(f"/series/{address}") as answer:
        lines = io.StringIO(answer.data.decode("utf-8-sig"))
    rows = list(csv.DictReader(lines, delimiter=delimiter))
    hours = [0, 1, 2, *range(2, 24)]
    assert [row["Time (Europe/Berlin)"] for row in rows] == [
        f"2023-10-29 {hour:02}:00:00" for hour in hours
    ]
    assert [row["UTC offset"] for row in rows[2:4]] == ["UTC+02:00", "UTC+01:00"]
    assert rows[0]["Value"] == value


def measure(node, id):
    """As a node does by default: the reading goes on a channel, and is signed for later."""
    node.capture(reading(id, time=time.time()))
    node.step(flush=True)
    node.settle()


def proved(server, answer):
    assert answer.status_code == 200, answer.text
    return len(verify(answer.data, server.authority.roots.fingerprints[-1]).readings)


def retry(answer):
    assert answer.status_code == 202, answer.text
    return urljoin("/series/1/proof", answer.headers["Refresh"].partition("url=")[2])


@pytest.fixture
def gauge(server):
    node = server.enrol("pi", mode=None)
    node.settle()
    measure(node, 1)
    server.ingest.upkeep.push = lambda name, frame: node.receive(frame)
    return node


def test_the_proof_of_a_live_gauge_asks_the_node_and_comes(server, gauge):
    client = web_app(server).test_client()
    address = "/series/" + link(client, "/series/1?last=1h", "Their proof")
    answer = client.get(address, headers=BROWSER)
    assert "Waiting for pi to sign" in text_of(answer.text)
    server.upkeep()
    gauge.settle()
    measure(gauge, 2)  # which must not put the proof off again
    assert proved(server, client.get(retry(answer), headers=BROWSER)) == 1


def test_a_node_that_does_not_answer_leaves_the_choice_of_what_it_has_signed(server, gauge):
    gauge.drain()
    measure(gauge, 2)
    client = web_app(server).test_client()
    waiting = retry(client.get("/series/1/proof?last=1h", headers=BROWSER))
    assert proved(server, client.get(f"{waiting}&unsigned=leave-out", headers=BROWSER)) == 1
    server.revoke("pi")
    server.upkeep()
    client = web_app(server).test_client()
    assert proved(server, client.get(waiting, headers=BROWSER)) == 1


def test_another_sites_page_cannot_spend_a_nodes_data(server, gauge):
    client = web_app(server).test_client()
    for use, status in [("image", 403), ("document", 202)]:
        headers = BROWSER | {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": use}
        assert client.get("/series/1/proof", headers=headers).status_code == status
