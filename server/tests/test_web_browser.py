"""The pages in Chromium."""

import time
from contextlib import closing

import pytest
import requests
from selenium.webdriver import ActionChains, Keys

from pqcity_core.protocol.proof import verify
from pqcity_server.control.roots import load_chain
from support import town
from support.browser import Browser, refreshed
from support.city import prepend, wait_for, write_page
from support.simulator import Server, reading
from support.web import HOSTILE, always_fresh, described, hourly, served  # noqa: F401

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("always_fresh")]
PAGES = [
    *("/", "/?q=silent", "/nodes", "/nodes/pi-02", "/series", "/series/3", "/series/19"),
    *("/districts", "/refusals", "/algorithms"),
]
# Text that lies past the screen's edge, is clipped, or is hidden, other than for screen readers.
CUT_OFF = """[...document.querySelectorAll(
        'main :not(svg, svg *, thead, thead *, :empty, .hint, .plot *)')]
    .filter(e => e.getBoundingClientRect().right > arguments[0] || !e.checkVisibility()
        || e.matches('.panel, td, pre') && e.scrollWidth > e.clientWidth + 1)
    .map(e => e.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture(autouse=True)
def blank(browser):
    browser.screen(1280)
    yield
    browser.get("about:blank")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("town"))) as server:
        town.build(server, nodes=6)
        with served(server) as url:
            yield url


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_every_page_passes_axe_fits_and_loads_only_from_the_server(browser, url, width, scheme):
    browser.screen(width, scheme)
    browser.get_log("browser")
    for path in PAGES:
        browser.get(url + path)
        assert browser.violations() == [], path
        assert browser.js(CUT_OFF, width) == [], path
        loaded = browser.js("performance.getEntriesByType('resource').map(e => e.name)")
        assert loaded and all(name.startswith(url) for name in loaded)
    assert browser.get_log("browser") == []


def test_axe_finds_a_fault_that_is_put_in(browser, url):
    browser.get(f"{url}/missing")
    assert browser.violations() == []
    browser.js("document.querySelector('img').removeAttribute('alt')")
    assert [rule for rule, _ in browser.violations()] == ["image-alt"]


def test_hostile_and_long_text_stays_text_and_fits_a_phone(server, browser):
    node = server.enrol("n" * 63)
    server.configure("series = [{district = '''" + HOSTILE + "'''}]")
    hourly(node, "well", range(5), "W" * 400)
    node.capture(described(HOSTILE, name=HOSTILE, property=HOSTILE, unit=HOSTILE))
    node.capture(reading(1, 1e90, time.time() - 9, HOSTILE), reading(2, HOSTILE, None, HOSTILE))
    town.beat(node, source_errors={HOSTILE: HOSTILE + "e" * 500})
    with served(server) as url:
        for width in (320, 1024):
            browser.screen(width)
            for path in ("", "nodes", f"nodes/{'n' * 63}", "series", "districts", "series/2"):
                browser.get(f"{url}/{path}")
                assert browser.texts("main img, main script") == []
                assert browser.js(CUT_OFF, width) == [], (width, path)
        assert (browser.texts("h1"), browser.title) == ([HOSTILE], f"{HOSTILE} · pqcity")


def test_from_search_to_a_value_by_keyboard_alone(browser, url):
    browser.get(url)
    browser.tab_to("input")
    browser.press("level market", Keys.ENTER)
    wait_for(lambda: browser.texts("tbody th") == ["Market square, Water level"])
    browser.press(Keys.TAB, Keys.ENTER)  # the link that skips the header
    assert browser.js("document.activeElement.id") == "main"
    browser.tab_to("tbody a")
    browser.press(Keys.ENTER)
    wait_for(lambda: browser.texts("h1") == ["Market square, Water level"])
    browser.tab_to(".plot")
    browser.press(Keys.HOME, Keys.END, Keys.ARROW_LEFT, Keys.ARROW_LEFT)
    when, result = browser.texts("#readings tbody th")[2], browser.texts("#readings .result")[2]
    assert browser.texts(".readout") == [f"{float(result):g} m {when}"]
    assert browser.js("document.activeElement.ariaValueText") == f"{float(result):g} m, {when}"
    browser.tab_to("#download a")


def test_a_mouse_reads_a_chart_and_zooms_in(browser, url):
    browser.get(f"{url}/series/3")
    latest, plot = browser.texts(".readout"), browser.find_element("css selector", ".plot")
    ActionChains(browser).move_to_element(plot).perform()
    assert browser.texts(".readout") != latest
    marker = "document.querySelector('.marker').offsetLeft"
    assert browser.js(marker) == pytest.approx(plot.size["width"] / 2, 0.2)
    ActionChains(browser).drag_and_drop_by_offset(plot, plot.size["width"] // 4, 0).perform()
    wait_for(lambda: "?from=" in browser.current_url and browser.texts(".plot"))
    chart = browser.js("JSON.parse(document.querySelector('.chart').dataset.chart)")
    assert chart["until"] - chart["since"] == pytest.approx(6 * 3600, 0.07)


def test_a_refresh_moves_neither_focus_nor_scroll_nor_typing(server, browser):
    node, now = server.enrol("pi"), time.time()

    def send(values):
        node.capture(*(reading(int(v), v, now + v / 100, str(n)) for n, v in values.items()))
        node.drain()

    send({n: n + 1 for n in range(40)})
    with served(server) as url:
        browser.get(f"{url}/series?sort=value")
        browser.js("document.querySelector('#series-21 a').focus()")
        browser.js("scrollTo(0, 500)")
        send({n: 200 - n for n in range(40)})  # which turns the order round
        refreshed(browser, "tbody tr:first-child", "Series 39")
        assert browser.js("[document.activeElement.innerText, scrollY]") == ["Series 20", 500]
        assert browser.texts("tbody th") == [f"Series {n}" for n in reversed(range(40))]

        browser.get(f"{url}/series?show=active")
        browser.js("document.querySelector('#series-21 a').focus()")
        server.configure('series = [{series = "20", retired = true}]')
        refreshed(browser, ".outdated", "Series 20")
        assert browser.js("document.activeElement.innerText") == "Series 20"

        browser.find_element("css selector", "main input").send_keys("half a wo")
        send({0: 777})
        refreshed(browser, "#series-1", "777")
        assert browser.js("document.activeElement.value") == "half a wo"
        assert browser.texts(".outdated") == []

        browser.get(f"{url}/series/1")
        browser.find_element("css selector", ".plot").send_keys(Keys.HOME, Keys.ARROW_RIGHT)
        send({0: 888})
        refreshed(browser, "#summary", "888")
        assert browser.js("document.activeElement.ariaValueMax") == "3"
        assert browser.texts(".readout b") == ["200"]

        browser.find_element("id", "pause").send_keys(Keys.SPACE)
        refreshed(browser, "#stale", "Paused.")


def test_a_real_server_behind_a_password_and_what_shows_when_it_stops(city, browser):
    prepend(city.toml, 'web = {password = "secret"}')
    url, login = f"http://127.0.0.1:{city.web_port}/", ("", "secret")
    city.start()
    wait_for(lambda: f"the status page is at {url}" in city.log("server"))
    assert requests.get(url).status_code == 401
    assert requests.get(f"{city.url}/v1.1/Things").status_code == 404
    proxy = {"Host": "city.example", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/data"}
    root = requests.get(f"{url}v1.1", auth=login, headers=proxy).json()
    assert root["value"][0]["url"] == "https://city.example/data/v1.1/Things"

    browser.get(url.replace("//", "//me:secret@"))
    assert browser.texts("h1") == ["Welcome to pqcity"] and browser.violations() == []
    prepend(city.toml, 'zone = "Asia/Tokyo"')
    city.deliver(city.enrol("pi"), write_page(city.root / "page.json", range(5)))
    wait_for(lambda: browser.texts(".card strong") == ["4"] and "JST" in browser.texts("#clock")[0])
    assert "Asia/Tokyo" in browser.texts("footer")[0]
    proof = requests.get(f"{url}series/1/proof", auth=login).content
    assert len(verify(proof, load_chain(city.folder)[0].key.fingerprint).readings) == 5

    assert browser.texts("#stale") == [""]
    browser.js("getSelection().selectAllChildren(document.querySelector('.card strong'))")
    refreshed(browser, "#stale", "Paused while text is selected")
    city.stop()
    wait_for(lambda: browser.texts("#stale")[0].startswith("Out of date"))
    assert browser.js("getSelection().toString().trim()") == "4"
