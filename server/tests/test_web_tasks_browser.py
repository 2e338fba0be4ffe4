"""An operator's tasks from start to end, in Chromium."""

import shlex
import subprocess
import time
from pathlib import Path

import pytest

from pqcity_core.protocol.proof import verify
from pqcity_server.control.roots import load_chain
from support import town
from support.browser import Browser, refreshed
from support.city import wait_for
from support.simulator import reading
from support.web import always_fresh, hourly, served  # noqa: F401

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("always_fresh")]


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def saved(browser, tmp_path):
    """The folder of downloads."""
    where = {"behavior": "allow", "downloadPath": str(tmp_path / "downloads")}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", where)
    return tmp_path / "downloads"


def test_from_a_new_server_to_the_proof_of_a_live_gauge(
    city, browser, saved, tmp_path, monkeypatch
):
    """Each command is taken from the page, and run as it stands."""

    def next_step(title):
        refreshed(browser, "#start [aria-current] b", title)
        assert "All is well" not in browser.texts("h1")
        return browser.js(
            "[...document.querySelectorAll('[aria-current] pre')].map(e => e.innerText)"
        )

    def run(command):
        return subprocess.run(shlex.split(command), check=True, capture_output=True, text=True)

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    city.start()
    browser.screen(390)
    browser.get(f"http://127.0.0.1:{city.web_port}/")
    token = run(*next_step("Invite")).stdout.split()[-1]
    run(next_step("Enrol")[0].replace("TOKEN", token))
    city.spawn(log="node", program=shlex.split(*next_step("Start")))
    sensors, lines = next_step("Give it a source")
    run(sensors)
    assert browser.violations() == []
    with Path(browser.texts("[aria-current] code")[0]).expanduser().open("a") as settings:
        settings.write(f"\n{lines}\ninterval = 1\n")
    refreshed(browser, "h1", "All is well")
    assert browser.texts("#start") == []

    root = load_chain(city.folder)[0].key.fingerprint
    browser.get(f"{browser.current_url}series/1?last=1h")
    for _ in range(2):
        wait_for(lambda: city.count("readings WHERE proved = 0"))
        end = "new URL(document.querySelector('[data-proof]').href).searchParams.get('to')"
        stored = city.count(f"readings WHERE time < {browser.js(f'Date.parse({end}) / 1000')}")
        browser.find_element("link text", "Their proof").click()
        (file,) = wait_for(lambda: list(saved.glob("*.proof")))
        assert browser.texts("#proof-progress") == [f"Saved as {file.name}."]
        proved = verify(file.read_bytes(), root)
        assert len(proved.readings) >= stored and not proved.selection.gaps
        file.unlink()


def test_the_wait_for_a_proof_shows_and_outlasts_a_refresh(server, browser, saved):
    node = server.enrol("pi", mode=None)
    node.settle()
    node.capture(reading(1, time=time.time()))
    node.step(flush=True)  # the first reading is signed, and the later ones are not
    node.capture(reading(3, time=time.time()))
    node.step(flush=True)
    with served(server) as url:
        browser.get(f"{url}/series/1?last=1h")
        browser.find_element("link text", "Their proof").click()
        refreshed(browser, "#proof-progress", "Waiting for pi to sign")
        node.capture(reading(2, 777, time.time()))
        node.step(flush=True)
        refreshed(browser, "#summary", "777")
        assert browser.violations() == []
        browser.find_element("css selector", "#proof-progress a").click()
        refreshed(browser, "#proof-progress", "Saved as")
        wait_for(lambda: list(saved.glob("*.proof")))
        browser.get(f"{url}/series/1/proof?last=1h")  # as without scripts
        assert browser.texts("h1") == ["The proof is on its way"]
        browser.get("about:blank")


@pytest.mark.parametrize(
    ("path", "read"), [("/", ".card"), ("/nodes/pi", "#series-2"), ("/nodes?sort=name", "#node-5")]
)
def test_on_a_phone_a_refresh_keeps_the_view(server, browser, path, read):
    """A trouble comes and goes above what is being read."""
    node = server.enrol("pi")
    for n in range(6):
        hourly(node, str(n), range(3), f"Gauge {n}")
        server.enrol(f"spare-{n}")
    top = f"document.querySelector('{read}').getBoundingClientRect().top"
    browser.screen(390, height=400)
    with served(server) as url:
        browser.get(url + path)
        browser.js(f"scrollBy(0, {top} - 20)")
        before, scrolled = browser.js(top), browser.js("scrollY")
        town.beat(node, source_errors={"air": town.LONG_ERROR})
        refreshed(browser, "main", "the certificate has expired")
        assert browser.js("scrollY") > scrolled + 50
        assert browser.js(top) == pytest.approx(before, abs=1)
        town.beat(node)
        refreshed(browser, "body:not(:has(.danger))", "pi")
        assert browser.js(top) == pytest.approx(before, abs=1)
        browser.get("about:blank")
