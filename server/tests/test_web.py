"""The web port's guard, its metrics, and the status page in a real browser."""

import os
import shutil
import time

import pytest
import requests
from hypothesis import example, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver

from pqcity_core.protocol.records import Kind, Record
from pqcity_server import store
from pqcity_server.publish.web import charts, metrics, overview, page
from support.city import need, prepend, wait_for, write_page
from support.simulator import reading
from support.web import HOSTILE, described, fill, hourly, served, web_app

PATHS = ["/", "/metrics", "/v1.1", "/v1.1/Observations", "/static/status.js"]


@pytest.fixture(autouse=True)
def always_fresh(monkeypatch):
    monkeypatch.setattr(overview, "REST", 0)
    monkeypatch.setattr(overview, "SERIES_AT_ONCE", 3)


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    need(driver, "Chromium's driver")
    options = webdriver.ChromeOptions()
    flags = "headless disable-gpu disable-background-networking disable-component-update"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())"
    return browser.execute_script(script, selector)


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def forge(server, node):
    frame = bytearray(node.seal(reading(1))[0])
    frame[len(frame) // 2] ^= 1
    server.exchange(bytes(frame))
    assert server.refusals() == {"bad-signature": 1}


def test_a_password_covers_everything(server):
    server.configure('web = {password = "pä:ss"}')
    client = web_app(server).test_client()
    for path in [*PATHS, "/missing"]:
        for login in (None, ("me", ""), ("pä:ss", "pä"), ("me", "pä:ss ")):
            refused = client.get(path, auth=login)
            assert (refused.status_code, refused.www_authenticate.type) == (401, "basic")
    for header in ("Bearer pä:ss", "Basic !!!", 'Digest password="pä:ss"', "Basic /w=="):
        assert client.get("/", headers={"Authorization": header}).status_code == 401
    for path in PATHS:
        with client.get(path, auth=("me", "pä:ss"), headers={"Host": "city.example"}) as answer:
            assert answer.status_code == 200
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_with_no_password_only_loopback_names_are_answered(server):
    client = web_app(server).test_client()
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1:8472", "[::1]:8472"):
        assert client.get("/v1.1", headers={"Host": host}).status_code == 200
    for host in (
        "rebound.example",
        "127.0.0.1.example:80",
        "localhost.example",
        "[x",
        "a@localhost",
    ):
        for path in PATHS:
            headers = {"Host": host, "X-Forwarded-Host": "localhost"}
            assert client.get(path, headers=headers).status_code in (400, 403), host


def test_a_store_out_of_reach_is_a_503(server):
    client = web_app(server, healthy=False).test_client()
    assert "not storing readings" in client.get("/").text
    store.sqlite_path(server.folder).unlink()
    assert [client.get(path).status_code for path in ("/", "/metrics", "/v1.1/Things")] == [503] * 3


def test_metrics(server):
    node, _ = fill(server)
    hourly(node, "river", range(5), "River")
    forge(server, node)
    found, pair = samples(web_app(server).test_client()), ("X-Wing", "ML-DSA-65")
    frames, nanoseconds = server.db.row(
        "SELECT count(*), sum(sign_ns) FROM timings WHERE kem = 'X-Wing'"
    )
    assert found["pqcity_readings_total", *pair] == 255
    assert found["pqcity_frames_total", *pair] == frames
    assert found["pqcity_step_seconds_count", *pair, "sign"] == frames
    assert found["pqcity_step_seconds_sum", *pair, "sign"] == pytest.approx(nanoseconds / 1e9, 0.07)
    assert found["pqcity_refusals_total", "bad-signature", "true"] == 1
    assert found["pqcity_refusals_total", "duplicate", "false"] == 0
    assert [found["pqcity_series", state] for state in ("active", "silent")] == [1, 3]
    assert (found["pqcity_nodes", "active"], found["pqcity_ingesting",]) == (2, 1)


def test_totals_count_each_hour_once_as_time_passes(server):
    totals = metrics.Totals("refusal", ["reason"], ["count"])
    for hour in range(0, 200, 5):
        server.db.insert("refusal", [(hour * 3600, "pi", "busy", 0, 0.0, 2)])
        if hour % 35 == 0:
            assert totals.read(server.db, hour * 3600 + 9)["busy", "count"] == (hour // 5 + 1) * 2


def test_the_page_shows_a_bounded_part_and_finds_the_rest(server):
    node = server.enrol("pi")
    for n in range(20):
        node.capture(described(str(n), name=f"Gauge {n:02}"))
        node.capture(*(reading(id, series=str(n)) for id in range(3)))
    node.drain()
    client = web_app(server).test_client()
    whole, found = client.get("/").text, client.get("/?q=gauge 19").text
    assert (whole.count("<article"), whole.count("Gauge")) == (page.CARDS, page.CARDS + page.ROWS)
    assert "Gauge 19" not in whole
    assert (found.count("<article"), found.count("Gauge 19")) == (1, 2)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(-6e10, 4e9), st.floats(-1e100, 1e100)), min_size=1, max_size=4))
@example([(0, 5e-324), (1e-9, 0)])
def test_any_numbers_can_be_drawn(points):
    svg = charts.line(sorted(points))
    assert svg.count("<circle") == len(points)
    assert "nan" not in svg and "inf" not in svg


def test_the_page_in_a_browser(server, browser):
    one, two = fill(server)
    hourly(one, "river", range(30), "River")
    hourly(one, "well", range(5, 30), "W" * 400)
    beat = b'{"source_errors":{"feed":"<img src=x onerror=alert(1)>"}}'
    two.capture(Record(Kind.STATUS, "", beat), reading(99, HOSTILE, time.time(), "odd"))
    two.drain()
    forge(server, one)
    browser.get_log("browser")
    with served(server) as url:
        for width in (1280, 360):
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            browser.get(url)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
            clipped = "return [...document.querySelectorAll('.panel')]"
            clipped += ".filter(e => e.scrollWidth > e.clientWidth).map(e => e.id)"
            assert browser.execute_script(clipped) == []
        assert texts(browser, ".tile strong") == ["2", "2", "324", "1"]
        assert texts(browser, ".card h3")[:2] == [HOSTILE, "River"]
        assert texts(browser, ".result") == [HOSTILE]
        assert texts(browser, ".error") == ["feed: <img src=x onerror=alert(1)>"]
        assert texts(browser, "main img, main script") == []
        assert texts(browser, "#silent td:first-child")[1:] == ["Ring road", "Market square"]
        assert texts(browser, "#districts td")[:2] == ["Old town", "Level"]
        assert texts(browser, "#refusals td")[:4] == ["bad-signature", "suspicious", "pi-01", "1"]
        pairs = sorted(texts(browser, ".cost h3"))
        assert pairs == ["ML-KEM-768 + ML-DSA-65", "X-Wing + ML-DSA-65"]
        widths = "return [...document.querySelectorAll(arguments[0])].map(e => e.getBBox().width)"
        assert sum(browser.execute_script(widths, ".cost rect")) == pytest.approx(2 * 1000, 0.01)
        assert browser.execute_script(widths, ".card .serie-1 path")[1] > 200
        loaded = "return performance.getEntriesByType('resource').map(e => e.name)"
        assert {name.rpartition("/static/")[0] for name in browser.execute_script(loaded)} <= {
            url,
            "",
        }
        assert (browser.title, browser.get_log("browser")) == ("pqcity", [])
        browser.get("about:blank")


def test_a_real_server_refreshes_its_page_behind_a_password(city, browser):
    prepend(city.toml, 'web = {password = "secret"}')
    url = f"http://127.0.0.1:{city.web_port}/"
    city.start()
    wait_for(lambda: f"the status page is at {url}" in city.log("server"))
    assert requests.get(url).status_code == 401
    assert requests.get(f"{city.url}/v1.1/Things").status_code == 404
    proxy = {"Host": "city.example", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/data"}
    root = requests.get(f"{url}v1.1", auth=("", "secret"), headers=proxy).json()
    assert root["value"][0]["url"] == "https://city.example/data/v1.1/Things"

    browser.get(url.replace("//", "//me:secret@"))
    assert "No readings yet" in texts(browser, "#readings")[0]
    city.deliver(city.enrol("pi"), write_page(city.root / "page.json", range(5)))
    wait_for(lambda: texts(browser, ".card strong") == ["4"])
    assert not texts(browser, "#stale:not([hidden])")
    city.stop()
    wait_for(lambda: texts(browser, "#stale:not([hidden])"))
