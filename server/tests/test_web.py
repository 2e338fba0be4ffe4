"""The web port's guard and its metrics."""

import time
from threading import Event, Semaphore, Thread

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pqcity_server import store
from pqcity_server.config.accounts import Accounts
from pqcity_server.config.web import WebConfig
from pqcity_server.publish.web import access, guesses, metrics
from pqcity_server.publish.web.guesses import Guesses, Verdict, client_address
from pqcity_server.publish.web.logins import Logins
from pqcity_server.publish.web.visitors import Audience, open_to
from support.simulator import reading
from support.town import beat
from support.web import always_fresh, fill, hourly, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
PATHS = ["/", "/nodes", "/series", "/metrics", "/v1.1", "/v1.1/Observations", "/static/status.js"]


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def forge(server, node):
    frame = bytearray(node.seal(reading(1))[0])
    frame[len(frame) // 2] ^= 1
    server.exchange(bytes(frame))
    assert server.refusals() == {"bad-signature": 1}


def test_a_password_covers_everything(server, monkeypatch):
    monkeypatch.setattr(guesses, "FREE_GUESSES", 100)
    server.configure('web = {password = "pä:ss"}')
    client = web_app(server).test_client()
    for path in [*PATHS, "/missing", "/series/1/proof", "/series/1/readings.csv"]:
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


def guess(client, times, **how):
    return [client.get("/v1.1", auth=("", f"guess {n}"), **how).status_code for n in range(times)]


def test_a_guesser_blocks_its_own_address_and_no_known_browser(server):
    server.configure('web = {password = "right"}')
    app, right = web_app(server), ("", "right")
    operator, guesser = app.test_client(), app.test_client()
    assert operator.get("/v1.1", auth=right).status_code == 200
    assert guess(guesser, 12) == [401] * 10 + [429] * 2
    blocked = guesser.get("/v1.1", auth=right, headers={"X-Forwarded-For": "192.0.2.9"})
    assert (blocked.status_code, blocked.headers["Retry-After"]) == (429, "60")
    assert "Set-Cookie" not in blocked.headers
    guesser.set_cookie(access.COOKIE, "00.ü")
    assert guesser.get("/v1.1", auth=right).status_code == 429
    assert operator.get("/v1.1", auth=right).status_code == 200
    assert operator.get("/v1.1").status_code == 401
    elsewhere = {"REMOTE_ADDR": "192.0.2.1"}
    assert app.test_client().get("/v1.1", auth=right, environ_base=elsewhere).status_code == 200


def test_behind_a_named_proxy_clients_are_told_apart(server):
    server.configure('web = {password = "right", proxies = ["127.0.0.1"]}')
    client = web_app(server).test_client(use_cookies=False)
    assert guess(client, 11, headers={"X-Forwarded-For": "192.0.2.1"})[-1] == 429
    for hops, status in (("192.0.2.2, 192.0.2.1", 429), ("192.0.2.1, 192.0.2.2", 200)):
        answer = client.get("/v1.1", auth=("", "right"), headers={"X-Forwarded-For": hops})
        assert answer.status_code == status


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "client"),
    [
        ("192.0.2.1", "192.0.2.2", "192.0.2.1"),
        ("::ffff:10.0.0.1", "192.0.2.2, 192.0.2.3, 10.0.0.2", "192.0.2.3"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("10.0.0.1", "192.0.2.2, unknown", "10.0.0.1"),
        ("2001:db8::1:2:3:4", "", "2001:db8::/64"),
        ("fe80::1%eth0", "", "fe80::/64"),
    ],
)
def test_the_client_is_the_nearest_address_that_is_no_proxy(peer, forwarded_for, client):
    assert client_address(peer, forwarded_for, ["10.0.0.0/8"]) == client


def test_guesses_come_back_with_time_and_an_outdated_script_spends_one():
    limit = Guesses()

    def check(guess, now=0):
        return limit.check("a", guess.encode(), lambda: guess == "right", now)

    assert {check("outdated") for _ in range(50)} == {Verdict.WRONG}
    assert {check("right") for _ in range(50)} == {Verdict.RIGHT}
    assert [check(str(n)) for n in range(10)] == [Verdict.WRONG] * 9 + [Verdict.TOO_MANY]
    assert [check("right", now) for now in (59, 61)] == [Verdict.TOO_MANY, Verdict.RIGHT]


def test_a_cookie_outlasts_a_restart_but_not_its_password():
    cookie = Logins("right", "secret").check(Accounts(), "", "right", "a", "").cookie
    for password, secret, is_known in (
        ("right", "secret", True),
        ("changed", "secret", False),
        ("right", "another server's", False),
    ):
        assert (
            Logins(password, secret).check(Accounts(), "", password, "a", cookie).cookie is None
        ) == is_known


def test_a_public_api_opens_nothing_else(server):
    server.configure('web = {password = "right", public_api = true}')
    client = web_app(server).test_client()
    for path in ("/v1.1", "/v1.1/", "/v1.1/Things"):
        answer = client.get(path, headers={"Host": "city.example"})
        assert (answer.status_code, answer.headers["Access-Control-Allow-Origin"]) == (200, "*")
    for path in ("/", "/nodes", "/metrics", "/series/1/proof", "/v1.10", "/static/status.js"):
        assert client.get(path).status_code == 401
    assert client.get("/v1.1/../nodes").status_code == 404
    assert "Access-Control-Allow-Origin" not in client.get("/", auth=("", "right")).headers


def test_the_public_cannot_take_every_thread(server):
    server.configure('web = {password = "right", public_api = true}')
    app, entered, done = web_app(server), Semaphore(0), Event()
    slow = open_to(Audience.PUBLIC)(lambda: str(entered.release() or done.wait(60)))
    app.get("/v1.1/slow")(slow)
    get = app.test_client(use_cookies=False).get
    threads = [Thread(target=get, args=["/v1.1/slow"]) for _ in range(access.PUBLIC_AT_ONCE)]
    for thread in threads:
        thread.start()
        assert entered.acquire(timeout=60)
    assert (get("/v1.1").status_code, get("/v1.1", auth=("", "right")).status_code) == (503, 200)
    done.set()
    for thread in threads:
        thread.join()
    assert get("/v1.1").status_code == 200


@pytest.mark.parametrize(
    "settings",
    [
        {"proxies": ["nginx"]},
        {"user_header": "X-User"},
        {"user_header": "X-User", "proxies": ["0.0.0.0/0"]},
    ],
)
def test_settings_that_would_believe_anyone_are_refused(settings):
    with pytest.raises(ValueError, match="proxies"):
        WebConfig(**settings)


@pytest.mark.parametrize("key", ["public_api = true", 'proxies = ["::1"]', 'listen = "0.0.0.0"'])
def test_a_port_for_others_asks_for_a_login_even_before_there_is_one(server, key):
    server.configure(f"web.{key}")
    client = web_app(server).test_client()
    assert {client.get("/", auth=login).status_code for login in (None, ("", ""))} == {401}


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


def test_lost_readings_are_a_gauge_and_forwarding_shows_its_lag(server):
    server.configure('forward = [{type = "webhook", url = "http://127.0.0.1:9/", name = "hook"}]')
    node, client = server.enrol("pi"), web_app(server).test_client()
    hourly(node, "river", range(5), "River")
    server.db.change("UPDATE batch SET time = ?", time.time() - 1000)
    for lost in (37, 0):
        beat(node, lost=lost)
        assert samples(client)["pqcity_node_lost_readings", "pi"] == lost
    assert "# TYPE pqcity_node_lost_readings gauge" in client.get("/metrics").text
    found = samples(client)
    assert found["pqcity_forward_lag_seconds", "hook"] >= 1000
    assert found["pqcity_forward_waiting_readings", "hook"] == 5
    assert found["pqcity_forward_sent_total", "hook"] == 0


def test_totals_count_each_hour_once_as_time_passes(server):
    totals = metrics.Totals("refusal", ["reason"], ["count"])
    for hour in range(0, 200, 5):
        server.db.insert("refusal", [(hour * 3600, "pi", "busy", 0, 0.0, 2)])
        if hour % 35 == 0:
            assert totals.read(server.db, hour * 3600 + 9)["busy", "count"] == (hour // 5 + 1) * 2
