"""The map, comparisons and the report in Chromium."""

import json
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import requests
from selenium.webdriver import Keys

from support import maps
from support.browser import Browser, refreshed
from support.city import wait_for
from support.maps import BUS, MARKET, MARKET_HEAT, RING
from support.overlays import say
from support.simulator import Server, reading
from support.web import HOSTILE, always_fresh, described, served  # noqa: F401

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("always_fresh")]
# How many pixels of the canvases are not see-through, and how many have the colour of a limit.
PAINTED = """[...document.querySelectorAll(arguments[0])].reduce(([all, red], c) => {
    const p = c.getContext('2d').getImageData(0, 0, c.width, c.height).data;
    for (let i = 0; i < p.length; i += 4) {
        all += p[i + 3] > 0;
        red += p[i + 3] > 99 && p[i] > 160 && p[i + 1] < 70;
    }
    return [all, red];
}, [0, 0])"""


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture(autouse=True)
def with_no_error(browser):
    browser.screen(1280)
    browser.get_log("browser")
    yield
    errors = [each for each in browser.get_log("browser") if each["level"] == "SEVERE"]
    browser.get("about:blank")
    assert [each for each in errors if "ERR_CONNECTION" not in each["message"]] == []


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("town"))) as server:
        maps.build(server, public=False)
        (server.folder / "city.geojson").write_text(json.dumps(maps.SHAPES))
        server.configure('map = {file = "city.geojson", attribution = "<i>Surveyors</i>"}')
        with served(server) as url:
            yield url


@contextmanager
def visited(server, browser):
    """The browser leaves before the server stops, or a page's next refresh would log an error."""
    with served(server) as url:
        yield url
        browser.get("about:blank")


def pins(browser):
    return sorted(browser.js("[...document.querySelectorAll('.pin')].map(e => e.ariaLabel)"))


def show(browser, address):
    browser.get(address)
    wait_for(lambda: pins(browser))


def focused(browser):
    return browser.js("document.activeElement.ariaLabel ?? document.activeElement.id")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_the_pages_pass_axe_fit_and_load_only_from_the_server(browser, url, width, scheme):
    browser.screen(width, scheme)
    for path in ("map", f"map?measure=noise&at={BUS}", "compare?node=pi-*", "report"):
        browser.get(f"{url}/{path}")
        wait_for(lambda: browser.js("!document.querySelector('#map')") or pins(browser))
        assert browser.violations() == [], path
        assert browser.js("document.documentElement.scrollWidth") <= width, path
        loaded = browser.js("performance.getEntriesByType('resource').map(e => e.name)")
        assert all(name.startswith(url) for name in loaded)
        assert browser.texts("main img, main script") == []


def test_from_the_map_to_a_series_by_keyboard_alone(browser, url):
    show(browser, f"{url}/map")
    assert pins(browser) == [
        f"{HOSTILE[:80]}, 30 µg/m³",
        "Harbour, 12 µg/m³, silent",
        "Market square, 21.5 µg/m³",
        "Ring road, 55 µg/m³, active, past a limit",
    ]
    wait_for(lambda: browser.texts(".place-name span") == ["OLD TOWN <B>"])
    assert browser.texts(".leaflet-control-attribution") == ["<i>Surveyors</i>"]
    browser.tab_to(".pin.danger")
    browser.press(Keys.ENTER)
    wait_for(lambda: browser.texts(".opened strong") == ["55 µg/m³"])
    assert browser.current_url.endswith(f"&at={RING}") and focused(browser).startswith("Ring road")

    browser.find_element("name", "measure").send_keys(Keys.HOME)  # all measures
    wait_for(lambda: "2 series" in pins(browser))
    browser.tab_to(".pin.many")
    browser.press(Keys.ENTER)
    wait_for(lambda: browser.texts("#beside li a") == ["Market heat", "Market square"])
    browser.tab_to("#beside li a")
    browser.press(Keys.ENTER)
    wait_for(lambda: browser.texts(".opened strong") == ["19 °C"])
    assert browser.texts(".outdated") == [] and focused(browser) == "beside"

    for _ in range(3):
        browser.back()
    wait_for(lambda: browser.texts(".opened strong") == ["55 µg/m³"] and len(pins(browser)) == 4)
    assert browser.js("document.querySelector('select').value") == "NO₂ (µg/m³)"


def test_a_track_is_drawn_and_its_marker_follows_new_readings(server, browser):
    _, node = maps.build(server)
    server.configure('web = {password = "secret"}')  # which this visitor does not give
    with visited(server, browser) as url:
        show(browser, f"{url}/map?measure=noise")
        assert browser.js(PAINTED, "#map canvas") == [0, 0]
        browser.find_element("css selector", ".pin").click()
        wait_for(lambda: browser.js(PAINTED, "#map canvas")[0] > 1000)
        where = "document.querySelector('.pin').getBoundingClientRect().left"
        before = browser.js(where)
        node.capture(maps.at(99, 88, time.time(), "bus", 48.795, 9.2))
        node.drain()
        refreshed(browser, ".pin b", "88 dB")
        assert browser.js(where) > before + 50 and focused(browser) == "Bus 42, 88 dB"


def test_a_group_that_is_all_past_a_limit_is_red_and_no_sea_is_made_up(server, browser):
    (server.folder / "city.geojson").write_text(json.dumps(maps.SHAPES))
    server.configure('map = {file = "city.geojson"}\nseries = [{node = "pi", high = 40}]')
    node = server.enrol("pi")
    for id in "12":
        about = described(id, property="Noise", latitude=48.75, longitude=9.2)
        node.capture(about, reading(1, 50, time.time(), id))
    node.drain()
    server.upkeep()
    with visited(server, browser) as url:
        show(browser, f"{url}/map")
        assert browser.js("document.querySelector('.pin').className") == "pin many danger"
        behind = browser.js("getComputedStyle(document.getElementById('map')).backgroundColor")
        red, _, blue = map(int, behind[4:-1].split(","))
        assert blue - red < 10


def test_captions_stay_on_the_map(server, browser):
    node = server.enrol("pi")
    for id in (1, 2):
        about = described(str(id), name=f"Long name {id} " * 4, latitude=48.7, longitude=9 + id / 9)
        node.capture(about, reading(1, 50, time.time(), str(id)))
    node.drain()
    edges = """[...document.querySelectorAll(arguments[0])].map(e => e.getBoundingClientRect())
        .flatMap(box => [box.left, box.right])"""
    with visited(server, browser) as url:
        for width in (1100, 1130, 1160, 1190):  # the scale goes in steps
            browser.screen(width)
            show(browser, f"{url}/map")
            (left, right), captions = browser.js(edges, "#map"), browser.js(edges, ".caption")
            assert len(captions) == 4 and left <= min(captions) and max(captions) <= right


def test_a_long_track_is_a_line_that_no_dots_hide(server, browser):
    node, now = server.enrol("pi"), time.time()
    node.capture(*(maps.at(n, n, now - 300 + n, "bus", 48.7, 9 + n / 999) for n in range(300)))
    node.drain()
    with visited(server, browser) as url:
        show(browser, f"{url}/map?at=1")
        # The share of the canvas's middle row that has the line's blue, and not a dot's white.
        blue = """(c => {
            const p = c.getContext('2d').getImageData(0, c.height / 2, c.width, 1).data;
            const drawn = p.filter((_, i) => i % 4 === 0 && p[i + 3] > 200);
            return drawn.filter(red => red < 120).length / (drawn.length || 1);
        })(document.querySelector('#map canvas'))"""
        wait_for(lambda: browser.js(PAINTED, "#map canvas")[0] > 1000)
        assert browser.js(blue) > 0.9


def test_many_series_become_few_markers_that_spread_out(server, browser):
    node, now = server.enrol("pi"), time.time()
    for n in range(400):
        place = {"latitude": 48.7 + n // 20 / 200, "longitude": 9.1 + n % 20 / 150}
        node.capture(described(str(n), property="Noise", **place), reading(1, n, now, str(n)))
    node.drain()
    browser.screen(390)
    with visited(server, browser) as url:
        show(browser, f"{url}/map")
        groups = pins(browser)
        assert len(groups) < 25
        assert sum(int(each.split()[0]) if each[0].isdigit() else 1 for each in groups) == 400
        scale = browser.texts(".leaflet-control-scale")
        browser.find_element("css selector", ".pin.many").click()
        wait_for(
            lambda: pins(browser) != groups and browser.texts(".leaflet-control-scale") != scale
        )


@pytest.mark.parametrize("layers", [["parcels"], ["earth", "roads", "water"], []])
def test_a_pmtiles_file_is_drawn(server, browser, layers):
    tile = maps.vector_tile(layers[0]) if layers else maps.png()
    (server.folder / "city.pmtiles").write_bytes(maps.pmtiles(tile, layers))
    server.configure('map = {file = "city.pmtiles"}')
    with visited(server, browser) as url:
        browser.get(f"{url}/map")
        if layers:
            wait_for(lambda: browser.js(PAINTED, "canvas.leaflet-tile")[0] > 100_000)
        else:
            wait_for(lambda: browser.js("document.querySelector('img.leaflet-tile')?.naturalWidth"))
        waiting = "document.querySelectorAll('.leaflet-tile:not(.leaflet-tile-loaded)').length"
        wait_for(lambda: not browser.js(waiting))
        assert browser.texts(".leaflet-control-attribution") == ["© The city's surveyors"]
        browser.get("about:blank")  # so that it fetches nothing from a server that has stopped


def test_a_tile_service_learns_the_site_and_not_the_page(server, browser):
    referrers = set()

    class Tiles(BaseHTTPRequestHandler):
        def do_GET(self):
            referrers.add(self.headers["Referer"])
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: image/png\r\n\r\n" + maps.png())

    with ThreadingHTTPServer(("127.0.0.1", 0), Tiles) as tiles:
        Thread(target=tiles.serve_forever, args=[0.02], daemon=True).start()
        address = f"http://127.0.0.1:{tiles.server_port}/{{z}}/{{x}}/{{y}}.png"
        server.configure(f'map = {{tiles = "{address}", attribution = "Ours"}}')
        with visited(server, browser) as url:
            browser.get(f"{url}/map?district=Secret")
            wait_for(lambda: browser.js("document.querySelector('.leaflet-tile-loaded')"))
        tiles.shutdown()
    assert referrers == {f"{url}/"}


def test_a_comparison_is_put_together_and_read_by_keyboard(browser, url):
    browser.get(f"{url}/compare?id={RING}&last=24h")
    browser.find_element("name", "add").send_keys("market", Keys.ENTER)
    wait_for(lambda: browser.texts("#add-all") == ["Add all 2"])
    browser.find_element("id", "add-all").send_keys(Keys.ENTER)
    wait_for(lambda: browser.texts("[data-trace]") == ["55", "21.5", "19"])
    assert f"id={RING},{MARKET},{MARKET_HEAT}&last=24h" in browser.current_url
    browser.find_element("css selector", ".plot").send_keys(Keys.LEFT, Keys.DOWN, Keys.DOWN)
    assert browser.js("document.activeElement.ariaValueText").startswith("Market heat, 18 °C")
    assert browser.texts("[data-trace]") == ["54", "20.5", "18"]


def test_a_limit_far_from_the_values_is_marked(browser, url):
    for id, is_marked in ((RING, True), (MARKET, False)):
        browser.get(f"{url}/series/{id}")
        wait_for(lambda: browser.js(PAINTED, ".plot canvas")[0])
        assert (browser.js(PAINTED, ".plot canvas")[1] > 20) == is_marked


def test_the_range_form_follows_the_chart_and_earlier_keeps_the_focus(browser, url):
    def type_range(*ends):
        for name, end in zip(("from", "to"), ends, strict=True):
            browser.js("arguments[0].value = arguments[1]", browser.find_element("name", name), end)
        browser.find_element("css selector", "#range button").click()

    def form():
        return browser.js("[...new FormData(document.querySelector('#range')).values()]")

    browser.screen(390, height=500)
    browser.get(first := f"{url}/series/{RING}?from=2026-01-10&to=2026-01-11")
    type_range("2026-03-02T00:00", "2026-03-01T00:00")
    assert browser.texts("#range-mistake") == ["The range must start before it ends."]
    type_range("2026-03-01T00:00", "2026-03-02T00:00")
    wait_for(lambda: browser.current_url != first)
    browser.back()
    wait_for(lambda: form() == ["2026-01-10T00:00", "2026-01-11T00:00"])
    assert browser.texts("#range-mistake") == [""]

    browser.find_element("id", "earlier").send_keys(Keys.ENTER)
    wait_for(lambda: form()[0] == "2026-01-09T00:00" and focused(browser) == "earlier")
    browser.press(Keys.ENTER)
    wait_for(lambda: form()[0] == "2026-01-08T00:00" and focused(browser) == "earlier")


def test_a_downloaded_report_draws_its_charts_with_no_server(browser, url, tmp_path):
    month = time.strftime("%Y-%m", time.gmtime(time.time() - 60))
    page = requests.get(f"{url}/report.html?month={month}&node=pi-2").content
    (tmp_path / "report.html").write_bytes(page)
    browser.get((tmp_path / "report.html").as_uri())
    wait_for(lambda: browser.js("[...document.images].map(e => e.naturalWidth)") == [1520] * 3)
    assert browser.title.startswith("Report for") and browser.violations() == []


def test_the_footer_ends_at_the_edge_with_a_user_s_name_in_it(server, browser):
    server.configure('web = {proxies = ["127.0.0.1"], user_header = "X-User"}')
    say(server, "user", "add", "ada", "--no-password")
    browser.execute_cdp_cmd("Network.enable", {})
    browser.execute_cdp_cmd("Network.setExtraHTTPHeaders", {"headers": {"X-User": "ada"}})
    with visited(server, browser) as url:
        browser.get(f"{url}/report")
        browser.execute_cdp_cmd("Network.setExtraHTTPHeaders", {"headers": {}})
        assert browser.js("document.getElementById('user').offsetWidth") < 200
