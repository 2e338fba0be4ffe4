"""What the pages say, on a town in trouble."""

import html
import re
import time
from contextlib import closing
from threading import Event
from urllib.parse import urljoin

import pytest

from pqcity_server.control import users
from pqcity_server.publish.web import shared_survey
from pqcity_server.publish.web.pages import front, lists
from pqcity_server.store import Unavailable, cursors
from support import town
from support.city import wait_for
from support.simulator import Server, reading
from support.web import always_fresh, chart_of, described, hourly, parts, text_of, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")


@pytest.fixture(scope="module")
def client(tmp_path_factory, new_database):
    with closing(Server(tmp_path_factory.mktemp("town"), database=new_database())) as server:
        town.build(server, nodes=6)
        server.watch()
        yield web_app(server).test_client()


def first_words(client, path, id="node-"):
    return [row.split()[0] for row in parts(client, path, id=id)]


def test_the_front_page_leads_with_what_is_wrong(client):
    page = text_of(client.get("/").text)
    assert page.index("10 things need attention") < page.index("Nodes active")
    expected = [
        ("past a limit Market square, Water level pi-01", "is above its high limit of 2.5 m."),
        ("suspicious pi-01", "bad-signature"),
        ("readings lost pi-04", "37 readings"),
        ("silent Ring road, NO₂ pi-02", "gone silent"),  # but not the series of silent pi-03
        ("silent pi-03", "Check its power"),
        ("source fails pi-02", "the certificate has expired"),
        ("backlog pi-04", "900 readings"),
        ("still trying pi-06", "1 attempt"),
        ("wrong times Rain gauge", "in the future"),
        ("wrong times Cycle counter", "cannot be read"),
    ]
    for line, (start, cause) in zip(parts(client, "/", "li"), expected, strict=True):
        assert line.startswith(start) and cause in line
    assert "Readings lost 37 on 1 node" in page


@pytest.mark.parametrize(
    ("search", "nodes", "series"),
    [
        ("market no2", [], ["Market"]),
        ("NO₂,  MARKET", [], ["Market"]),
        ("schlosspark level", [], ["Schloßpark,"]),
        ("silent", ["pi-03"], ["Ring", "Harbour,", "Harbour,", "Harbour,"]),
        ("Falcon 02", ["pi-02"], ["Ring"] * 3),
        ("revoked", ["pi-06"], ["Mill"] * 3),
        ("market noise", [], []),
    ],
)
def test_search_takes_words_in_any_order_and_states_and_pairs(client, search, nodes, series):
    assert first_words(client, f"/?q={search}") == nodes
    assert first_words(client, f"/nodes?q={search}") == nodes
    assert first_words(client, f"/series?q={search}", "series-") == series


@pytest.mark.parametrize("kind", ["nodes", "series"])
def test_search_finds_each_row_by_each_of_its_badges(client, kind):
    def rows(query):
        page = client.get(f"/{kind}", query_string={"q": query}).text
        return dict(re.findall('<tr id="(.*?)"(.*?)</tr>', page, re.S))

    wearers = {}
    for id, row in rows("").items():
        for words in re.findall('class="badge.*?>(.*?)<', row):
            wearers.setdefault(html.unescape(words), set()).add(id)
    assert {"nodes": "still trying", "series": "past a limit"}[kind] in wearers
    for words, ids in wearers.items():
        assert ids <= rows(words).keys(), words


def test_a_long_cause_is_whole_and_a_labelled_node_has_both_names(server):
    server.configure('node = [{match = "pi-7", label = "Town hall"}]\nseries = [{high = -1}]')
    node, client = server.enrol("pi-7"), web_app(server).test_client()
    hourly(node, "river", range(3), "River")
    town.beat(node, source_errors={"air": town.LONG_ERROR})
    server.upkeep()
    for path, tag in [("/", "li"), ("/nodes", "tr"), ("/?q=pi-7", "tr")]:
        assert sum(town.LONG_ERROR in line for line in parts(client, path, tag)) == 1, path
    for path, tag in [("/", "li"), ("/", "article"), ("/nodes", "tr"), ("/series", "tr")]:
        lines = parts(client, path, tag)
        assert lines and all("Town hall" in line and "pi-7" in line for line in lines), path


def test_an_address_may_end_in_a_slash(client):
    for path in ("/nodes", "/series", "/nodes/pi-01", "/series/1", "/algorithms"):
        answer = client.get(f"{path}/?q=NO₂&last=7d")
        assert answer.status_code == 308
        assert urljoin(f"/city{path}/", answer.location) == f"/city{path}?q=NO%E2%82%82&last=7d"
    assert client.get("/missing/").status_code == 404


def test_lists_sort_filter_and_page(client, monkeypatch):
    assert first_words(client, "/nodes") == [f"pi-0{n}" for n in (1, 4, 3, 2, 6, 5)]
    assert first_words(client, "/nodes?sort=-lost")[0] == "pi-04"
    assert first_words(client, "/nodes?show=revoked") == ["pi-06"]
    assert first_words(client, "/nodes?show=trouble:backlog") == ["pi-04"]
    for sort in ("value", "-value"):
        assert first_words(client, f"/series?sort={sort}", "series-")[-2:] == ["Cycle", "Rain"]
    for name, sorts in lists.SORTS.items():
        assert all(parts(client, f"/{name}?sort=-{sort}") for sort in sorts)
    monkeypatch.setattr(lists, "ROWS", 4)
    assert first_words(client, "/nodes?sort=name&page=2") == ["pi-05", "pi-06"]
    assert first_words(client, "/nodes?sort=-name&page=99") == ["pi-02", "pi-01"]
    assert 'href="?sort=name&amp;q=pi&amp;page=2"' in client.get("/nodes?sort=name&q=pi").text


def test_a_nodes_page(client):
    def section(node, id):
        return parts(client, f"/nodes/{node}", "section", id)[0]

    assert town.LONG_ERROR in section("pi-02", "errors")
    assert "Backlog 0 as of 6 hours ago" in section("pi-03", "summary")
    assert "0 6 hours ago" in parts(client, "/nodes?q=pi-03")[0]
    assert chart_of(client, "/nodes/pi-04")["scales"][0]["high"] == 900
    assert "Readings lost 37" in section("pi-04", "summary")
    assert "revoked Sent by a revoked card. suspicious 1" in section("pi-06", "refusals")
    assert parts(client, "/nodes/pi-06", "p", "state")[0].startswith("revoked since")
    cost = section("pi-02", "cost")
    assert "ML-KEM-768 + Falcon-512" in cost and "decapsulate" in cost and "not timed" not in cost
    assert len(parts(client, "/nodes/pi-05", id="series-")) == 5


def test_series_with_wrong_times_are_listed_and_show_them(client):
    assert first_words(client, "/series?show=misdated", "series-") == ["Cycle", "Rain"]
    assert '"yesterday" 412' in parts(client, "/series/19", "section", "undated")[0]
    assert '"2099-01-01T00:00:00Z" 0.2' in parts(client, "/series/20", "section", "future")[0]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((path, 404) for path in ("/nodes/x", "/nodes/%00", "/series/99", f"/series/{10**30}")),
        *((f"/series/1/readings.csv?{query}", 400) for query in ("from=today", "last=0h")),
        ("/series/1?before=1", 400),
        *((path, 400) for path in ("/nodes?sort=x", f"/?q={'x' * 201}", "/nodes/pi-01?last=x")),
        ("/series/1/readings.csv?from=2026-03-02&to=2026-03-01", 400),
        ("/series/1?from=0001-01-01&to=9999-12-31T23:59", 200),
        ("/series/1?from=0001-01-01&to=0001-01-05", 200),
        ("/series/1?from=9999-12-01&to=9999-12-31", 200),
        ("/series/1?last=99999d&before=nan_-1", 400),
        ("/series?page=x&show=<b>", 200),
    ],
)
def test_odd_addresses(client, path, status):
    answer = client.get(path, headers={"Accept": "text/html"})
    assert (answer.status_code, answer.mimetype) == (status, "text/html")


def test_a_delivered_backlog_shows_as_gone(server):
    node, client = server.enrol("pi"), web_app(server).test_client()
    hourly(node, "river", range(3), "River")
    town.beat(node, backlog=5000, backlog_age=7200)
    assert "5,000 readings" in parts(client, "/", "li")[0]
    town.beat(node)
    assert "All is well" in client.get("/").text
    (trace,) = chart_of(web_app(server).test_client(), "/nodes/pi")["traces"]
    values = [value for _, value in trace["lines"][-1]]
    assert (values[0], values[-1]) == (5000, 0)


def test_a_quiet_node_in_the_default_mode_has_step_times(server):
    hourly(server.enrol("pi", mode=None), "river", range(3), "River")
    for table, column in (("traffic", "hour"), ("step_day", "day"), ("batch", "time")):
        server.db.change(f"UPDATE {table} SET {column} = {column} - 3 * 86400")
    for path in ("/", "/algorithms", "/nodes/pi"):
        (cost,) = parts(web_app(server).test_client(), path, "section", "cost")
        assert "X-Wing + ML-DSA-65" in cost and "not timed" not in cost


def test_the_servers_own_troubles_and_a_new_zone(server):
    server.configure('forward = [{type = "webhook", url = "http://127.0.0.1:9/", name = "hook"}]')
    node, client = server.enrol("pi"), web_app(server).test_client()
    node.capture(reading(0))
    node.drain()
    assert "14 Nov 2023, 22:13:20" in client.get("/series/1").text
    server.configure('zone = "Asia/Tokyo"')
    assert "15 Nov 2023, 07:13:20" in client.get("/series/1").text
    server.db.change("UPDATE batch SET time = ?", time.time() - 1000)
    cursors.note_error(server.db, "hook", "HTTP 503")
    server.db.note_task("backup", time.time(), False, "the disk is full")
    server.configure("retention_dys = 3")
    lines = parts(client, "/", "li", "server-")
    assert parts(client, "/?q=backup", "li") == [line for line in lines if "disk is full" in line]
    for words in ("retention_dys", "the disk is full", "Forwarding to hook fails: HTTP 503"):
        assert sum(words in line for line in lines) == 1


def test_many_alike_troubles_are_folded_and_retired_series_raise_none(server):
    node, client = server.enrol("pi"), web_app(server).test_client()
    for n in range(20):
        node.capture(described(str(n), name=f"Gauge {n}"))
        node.capture(*(reading(id, series=str(n)) for id in range(3)))
    node.drain()
    server.configure('series = [{series = "7", retired = true}]')
    server.db.change("UPDATE node SET active_since = 1")
    assert parts(client, "/", "li")[front.ALIKE :] == ["and 16 more series like these"]
    rows = parts(client, "/series?show=trouble:silent&sort=name")
    assert [int(row.split()[1]) for row in rows] == [n for n in range(20) if n != 7]
    assert "Show all 20" in client.get("/nodes/pi").text


def test_a_series_that_continues_another_is_one_with_it(server):
    old, new = server.enrol("old"), server.enrol("new")
    hourly(old, "river", range(10, 20), "River")
    hourly(new, "river", range(10), "River")
    server.configure('series = [{node = "new", continues = "old"}]')
    client = web_app(server).test_client()
    assert len(parts(client, "/series")) == len(parts(client, "/nodes/old", id="series-")) == 1
    for id in (1, 2):
        page = text_of(client.get(f"/series/{id}").text)
        assert "of 20 values" in page and "Continues old" in page and "Proof from old" in page
    with client.get("/series/2/readings.csv") as answer:
        assert [line[1:4] for line in answer.text.splitlines()[1:]] == ["old"] * 10 + ["new"] * 10


@pytest.mark.parametrize(("shared", "offered"), [("old", "new"), ("new", "old")])
def test_a_districts_account_is_offered_only_the_nodes_and_proofs_that_it_may_open(
    server, shared, offered
):
    nodes = {name: server.enrol(name) for name in ("old", "new")}
    hourly(nodes["old"], "river", range(10, 20), "River")
    hourly(nodes["new"], "river", range(10), "River")
    hourly(nodes[shared], "rain", range(3), "Rain")
    server.configure("""series = [
        {series = "river", district = "North"},
        {series = "rain", district = "South"},
        {node = "new", series = "river", continues = {node = "old"}},
    ]""")
    users.add(server.folder, "nora", "a long phrase", ["North"])
    page = web_app(server).test_client().get("/series/2", auth=("nora", "a long phrase")).text
    assert "Continues old" in text_of(page)
    assert re.findall(r'href="../nodes/(\w+)"', page) == [offered]
    assert re.findall(r'href="(\d+)/proof', page) == [{"old": "1", "new": "2"}[offered]]


def test_a_slow_survey_keeps_nobody_waiting_and_its_failure_shows(monkeypatch):
    monkeypatch.setattr(shared_survey, "QUICK_SECONDS", -1)
    results, may_end = iter(["first"]), Event()

    def survey():
        if result := next(results, None):
            return result
        assert may_end.wait(60)
        raise Unavailable("gone")

    def fails():
        try:
            return not watched.look()
        except Unavailable:
            return True

    watched = shared_survey.SharedSurvey(survey)
    assert [watched.look(), watched.look()] == ["first", "first"]
    may_end.set()
    wait_for(fails)


def test_the_latest_series_to_pass_its_limit_leads_with_its_since(server):
    server.configure('series = [{node = "pi", high = 100}]')
    node, client, now = server.enrol("pi"), web_app(server).test_client(), time.time()
    for n, name in enumerate("ABCDEZ"):
        node.capture(
            described(name, name=f"Gauge {name}"), reading(n, 150, now - 360 + n * 60, name)
        )
        node.drain()
        server.watch()
    node.capture(reading(9, 160, now, "A"))  # which is no new crossing
    node.drain()
    server.watch()
    lines, since = parts(client, "/", "li"), time.strftime("%H:%M", time.gmtime(now - 60))
    assert [line.split()[4] for line in lines[:3]] == ["Z", "E", "D"]
    assert lines[0].endswith(since) and lines[3] == "and 3 more series like these"
    assert parts(client, "/", "article")[0].startswith("Gauge Z")
    assert "Gauge Z" in parts(client, "/series")[0]
