"""The page that checks proofs: how one gets it, and what it says in a real browser."""

import base64
import json
from datetime import UTC, datetime
from hashlib import sha256
from math import inf
from pathlib import Path

import pytest
from click.testing import CliRunner
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from pqcity.verify import verify
from pqcity_server.publish.web import built
from support.browser import Browser
from support.city import wait_for
from support.made_proofs import START, Key, Maker
from support.web import served

FROZEN = Path(__file__).resolve().parents[2] / "tests/frozen"
MARKUP = '<img src="data:," id="injected"></script>\u202e'
system = pytest.mark.system


def save_page(path):
    return CliRunner().invoke(verify, ["--save-page", str(path)])


def test_the_command_saves_it_over_nothing_but_itself(tmp_path):
    page, other = tmp_path / "verify.html", tmp_path / "index.html"
    other.write_text("<!doctype html>\nmine")
    assert [save_page(path).exit_code for path in (page, page, other)] == [0, 0, 1]
    assert other.read_text().endswith("mine")
    for library in "@noble/post-quantum", "@msgpack/msgpack", "fzstd", "uplot":
        assert f"--- {library} " in page.read_text()
        assert f"--- {library} " in (built.FOLDER / "LICENSES.txt").read_text()


def test_an_install_without_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(built, "PROOF_PAGE", tmp_path / "absent")
    assert "Install Node.js" in str(save_page(tmp_path / "verify.html").exception)


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder, self.texts = browser, folder, browser.texts

    def field(self, id):
        return self.browser.find_element("id", id)

    def type(self, fingerprint):
        self.field("fingerprint").send_keys(Keys.CONTROL, "a")
        self.browser.execute_cdp_cmd("Input.insertText", {"text": fingerprint})

    def drop(self, *proofs):
        paths = [self.folder / f"{number}.proof" for number in range(len(proofs))]
        for path, proof in zip(paths, proofs, strict=True):
            path.write_bytes(proof)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for step in "dragEnter", "dragOver", "drop":
            event = {"type": step, "x": 20, "y": 20, "data": data}
            self.browser.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def verdict(self):
        return wait_for(lambda: self.texts("#verdict")[0])

    def check(self, proof, fingerprint=None):
        self.type("none yet")
        self.drop(proof)
        self.type(fingerprint or Key("first root").fingerprint.hex())
        return self.verdict()

    def press(self, text):
        self.browser.find_elements("xpath", f"//button[.='{text}']")[-1].click()


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        note = "addEventListener('securitypolicyviolation', e => blocked.push(e.violatedDirective))"
        script = {"source": f"window.blocked = []; {note}"}
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", script)
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    """Opened from a file. It must not even try to load anything."""
    save_page(path := tmp_path / "verify.html")
    browser.screen(1100)
    browser.get(path.as_uri())
    yield Page(browser, tmp_path)
    assert browser.js("[...blocked, ...performance.getEntriesByType('resource')]") == []


def frozen(format, name):
    folder = FROZEN / str(format)
    return (folder / f"{name}.proof").read_bytes(), (folder / "fingerprint").read_text().strip()


def proof_of(values, step=60, stretches=(), name="Square"):
    """A complete range, with a message for each 1,000 readings. A value of None is left out."""

    def record(at):
        time = datetime.fromtimestamp(START + at * step, UTC).isoformat()
        return 1, "no2", json.dumps({"phenomenonTime": time, "result": values[at]}).encode()

    maker, records = Maker(), [record(at) for at, value in enumerate(values) if value is not None]
    parts = [records[at : at + 1000] for at in range(0, len(records), 1000)]
    batches = [maker.excerpt("", "air", n, p, range(len(p)))[0] for n, p in enumerate(parts)]
    statement = maker.statement([None, batches, []])
    statement[2][3:5] = START + len(values) * step, []
    statement[3][0][1] = None
    statement[5] = [["air", "no2", name, name and "µg/m³", -9999.0, stretches]]
    return maker.countersign(statement)


@system
def test_a_month_is_told_charted_listed_and_printed(page, browser):
    values = [at % 50 for at in range(30 * 1440)]
    values[7], values[20_000] = -9999, 321.5
    calibration = [START, inf, 2.0, -0.5, False, None, None, None, None]
    assert page.check(proof := proof_of(values, stretches=[calibration])) == (
        "The proof is genuine The device pi signed 43,200 readings of Square, "
        "measured from 14 Nov 2023, 22:13:20 to 14 Dec 2023, 22:12:20 UTC."
    )
    (said,) = page.texts("#result")
    assert "these are all the device's readings of the series no2" in said
    assert "run from 0 to 321.5 µg/m³" in said and sha256(proof).hexdigest() in said
    assert "2023-11-28 1,440 0 321.5" in page.texts("tr")
    assert "2023-11-14 22:14:20 1 µg/m³ 1.5 calibrated: × 2 − 0.5" in said  # noqa: RUF001
    page.press("Next")
    assert page.texts("caption") == ["By day", "Every reading: rows 101 to 200 of 43,200"]
    assert browser.violations() == []
    pdf = base64.b64decode(browser.print_page())
    assert b"/Subtype /Image" in pdf and 3 <= pdf.count(b"/Type /Page\n") <= 8
    browser.screen(360)
    wait_for(lambda: browser.js("document.querySelector('canvas').clientWidth") < 360)
    assert browser.js("document.documentElement.scrollWidth") == 360


@system
def test_each_verdict(page, browser):
    proof, trusted = frozen(2, "message")
    spaced = " ".join(trusted[at : at + 8] for at in range(0, 64, 8)).upper()
    assert page.check(proof, spaced).startswith("The proof is genuine")
    assert "Anything about the device's other readings." in page.texts("li")
    assert "not confirmed by the city" in page.check(*frozen(1, "channel"))
    reserved = page.check(Maker(signer="RSA-3072").format_2())
    for words in "reservations", "missing: a gap", "withdrew", "(marked: wasps)", "quantum":
        assert words in reserved
    assert browser.violations() == []
    lacking = page.check(Maker(signer="SPHINCS+-SHA2-128f").format_2())
    assert "SPHINCS+-SHA2-128f, an algorithm that this page lacks" in lacking
    for refused, fingerprint, words in (
        (proof, "0" * 64, "Check the fingerprint"),
        (proof[:-1] + bytes([proof[-1] ^ 1]), trusted, "did not sign it as it stands"),
        (proof + bytes(16_000_000), trusted, "larger than the 16 MB"),
        (b"<html>", trusted, "not a pqcity proof"),
    ):
        assert page.check(refused, fingerprint).startswith("This file proves nothing")
        assert words in page.verdict() and page.texts("#result") == [""]
    assert browser.violations() == []


@system
def test_a_verdict_goes_when_what_gave_it_changes(page):
    page.press("Check the proof")
    assert page.texts("#mistake") == ["Choose the proof first."]
    proof, trusted = frozen(2, "range")
    page.check(proof, trusted)
    page.field("fingerprint").send_keys(Keys.BACKSPACE, Keys.ENTER)
    assert page.texts("#verdict, #result") == ["", ""] and "64" in page.texts("#mistake")[0]
    page.check(proof, trusted)
    page.drop(proof, proof)
    wait_for(lambda: page.texts("#mistake") == ["Drop one proof at a time."])
    assert page.texts("#verdict, #result") == ["", ""]
    page.field("file").send_keys(str(FROZEN / "2/range.proof"))
    assert page.verdict().startswith("The proof is genuine")


@system
def test_a_proofs_text_stays_text_and_each_series_can_be_chosen(page, browser):
    maker = Maker()
    results = [1e308, -1e308, 5e-324, MARKUP, 1, 1 + 2e-16]
    times = ["0001-01-01", "9999-12-31", "2024-01-01", MARKUP, "2024-01-01", "2024-01-01"]
    pairs = zip(times, results, strict=True)
    bodies = [json.dumps({"phenomenonTime": t, "result": r}).encode() for t, r in pairs]
    records = [(1, f"{MARKUP}{n}", body) for n in range(20) for body in bodies]
    batch, _ = maker.excerpt("", MARKUP, 1, records, range(len(records)))
    statement = maker.statement([None, [batch], []])
    statement[2][4] = [MARKUP]
    stretch = [-inf, inf, None, 0.0, False, None, None, MARKUP, MARKUP]
    statement[5] = [[MARKUP, f"{MARKUP}19", MARKUP, MARKUP + "x" * 10**6, None, [stretch]]]
    assert "120 readings of 20 series" in page.check(maker.countersign(statement))
    assert len(page.texts(".series")) == 12
    Select(page.field("series")).select_by_value("19")
    page.field("exact").click()
    (said,) = page.texts("main")
    assert f"marked: {MARKUP[:-1]}\\u202e" in said and "\u202e" not in said
    assert len(page.texts("tbody tr")) == 6 and len(said) < 20_000
    assert browser.js("document.querySelector('#injected')") is None


@system
def test_it_is_served_with_no_password_and_can_be_saved(server, page, browser, tmp_path):
    server.configure('[web]\npassword = "a long enough password"')
    (saved := tmp_path / "saved").mkdir()
    behaviour = {"behavior": "allow", "downloadPath": str(saved)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
    with served(server) as url:
        browser.get(f"{url}/verify.html")
        assert page.check(*frozen(2, "range")).startswith("The proof is genuine")
        browser.find_element("link text", "Save this page").click()
        wait_for((saved / "verify.html").exists)
    assert (saved / "verify.html").read_bytes() == built.PROOF_PAGE.read_bytes()
