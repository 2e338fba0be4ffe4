"""Accounts for the web port, as an operator makes them and a colleague uses them."""

import json
import re
from contextlib import ExitStack
from functools import partial
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity_server import doctor
from pqcity_server.config import accounts
from pqcity_server.publish.web import access
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import Unavailable
from pqcity_server.store.names import Names
from support.overlays import attempt, mark, say, work_out
from support.simulator import reading
from support.web import always_fresh, described, fill, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
ELSEWHERE = {"environ_base": {"REMOTE_ADDR": "192.0.2.1"}}


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    monkeypatch.setitem(accounts._COST, "memory_cost", 8)


def add(server, name, *flags):
    return name, re.search(r"now: (\S+)", say(server, "user", "add", name, *flags))[1]


def status(client, login=None, path="/v1.1", **how):
    return client.get(path, auth=login, **how).status_code


def test_an_account_works_from_when_it_is_added_until_it_is_removed(server):
    fill(server)
    client = web_app(server).test_client()
    assert status(client) == 200
    ada, bo = add(server, "Ada@city.example"), add(server, "bö", "--district", "old*")
    assert [status(client, each) for each in (None, ada, bo, (bo[0], ada[1]))] == [
        401,
        200,
        200,
        401,
    ]
    counts = [client.get("/v1.1/Things?$count=true", auth=each).json for each in (ada, bo)]
    assert [each["@iot.count"] for each in counts] == [3, 2]
    assert [status(client, each, "/metrics") for each in (ada, bo)] == [200, 403]
    listed = json.loads(say(server, "user", "list", "--json"))
    assert [(each["name"], each["districts"]) for each in listed] == [
        ("ada@city.example", []),
        ("bö", ["old*"]),
    ]
    assert "argon2" not in say(server, "user", "list") + str(listed)
    stored = b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    assert ada[1].encode() not in stored and stored.count(b"$argon2id$") == 2
    assert (server.folder / accounts.FILE).stat().st_mode & 0o777 == 0o600

    anew = add(server, "bö", "--replace", "--district", "old*")
    assert (status(client, bo), status(client, anew)) == (401, 200)
    for name, _ in ada, bo:
        say(server, "user", "remove", name)
    assert {status(client, each) for each in (None, ada, anew)} == {401}
    assert "Nobody can log in" in str([*doctor._web(server.folder)])


def test_mistakes_are_named(server):
    add(server, "ada", "--district", "North")
    for words, cause in {
        ("add", "ADA"): "--replace",
        ("add", "ada", "--replace"): "sees only North",
        ("add", "a:b"): "will not do",
        ("add", "bo", "--district", " "): "A district is",
        ("add", "bo", "--no-password"): "user_header",
        ("remove", "bo"): "no user",
    }.items():
        done = attempt(server, "user", *words)
        assert done.exit_code and cause in f"{done.stderr}{done.exception}", words
    assert "'Nroth' yet" in attempt(server, "user", "add", "bo", "--district", "Nroth").stderr
    words = ["user", "add", "cy", "--ask-password", "--dir", server.folder]
    assert "at least 12" in str(CliRunner().invoke(commands, words, "short\nshort\n").exception)
    assert "phrase" not in CliRunner().invoke(commands, words, "a lo\u0308ng phrase\n" * 2).stdout
    client = web_app(server).test_client()
    assert status(client, ("cy", "a löng phrase")) == 200
    (server.folder / accounts.FILE).write_text("")
    assert status(client) == 503


def test_the_shared_password_goes_with_any_name_and_sees_everything(server):
    server.configure('web.password = "shared"')
    add(server, "bo", "--district", "North")
    client = web_app(server).test_client()
    assert {status(client, (name, "shared"), "/metrics") for name in ("", "x", "bo")} == {200}


def test_a_user_s_cookie_buys_no_guess_at_another_password(server):
    server.configure('web.password = "shared"')
    ada, bo, client = add(server, "ada"), add(server, "bo"), web_app(server).test_client()
    assert status(client, bo) == 200 and client.get_cookie(access.COOKIE)
    assert [status(client, ("ada", str(n))) for n in range(11)] == [401] * 10 + [429]
    assert [status(client, each) for each in (ada, ("bo", "shared"), bo)] == [429, 429, 200]


def test_a_listed_proxy_names_the_user_and_nobody_else_is_asked_for_a_password(server):
    server.configure('web = {listen = "0.0.0.0", proxies = ["10.0.0.1"], user_header = "X-User"}')
    say(server, "user", "add", "zoë", "--no-password")
    ada, client = add(server, "ada"), web_app(server).test_client()
    proxy, zoe = {"environ_base": {"REMOTE_ADDR": "10.0.0.1"}}, "Zoë".encode().decode("latin-1")
    for name, expected in (zoe, 200), ("stranger", 403), (f"{zoe}, ada", 403), ("", 401):
        assert status(client, headers={"X-User": name}, **proxy) == expected
    assert (status(client, ada, **proxy), status(client, ("zoë", ""), **proxy)) == (200, 401)
    claims = {"X-User": "ada", "X-Forwarded-For": "10.0.0.1", "X-Forwarded-Proto": "https"}
    for login in None, ada:
        answer = client.get("/v1.1", auth=login, headers=claims, **ELSEWHERE)
        assert answer.status_code == 403
        assert "WWW-Authenticate" not in answer.headers and "in the clear" in answer.text
    say(server, "user", "remove", "zoë")
    assert status(client, headers={"X-User": zoe}, **proxy) == 403


def test_a_public_series_opens_and_closes_with_no_restart(server):
    node = server.enrol("pi")
    node.capture(*(reading(1, series=s) for s in "ab"))
    node.drain()
    client, path = web_app(server).test_client(), server.folder / "server.toml"
    server.configure('series = [{series = "a", public = true}]')
    assert [status(client, None, f"/series/{id}") for id in (1, 2, 3)] == [200, 401, 401]
    assert status(client, None, "/" + client.get("/").location) == 200
    assert status(client, ("ada", "wrong")) == 401
    ada = add(server, "ada")
    proxied = {"headers": {"X-Forwarded-For": "192.0.2.1"}}
    assert status(client, ada, "/series/1/proof?last=all", **proxied) == 200
    with ExitStack() as running:
        download = partial(client.get, "/series/1/readings.csv")
        codes = [
            running.enter_context(download(auth=each)).status_code
            for each in (None, None, None, ada)
        ]
    assert codes == [200, 200, 503, 200]
    assert (status(client, None, "/login"), status(client, ada, "/login")) == (401, 302)
    path.write_text(path.read_text().replace("public = true}", "public = false}"))
    server.upkeep()
    assert {status(client, None, each) for each in ("/", "/series/1", "/v1.1/Things")} == {401}


def test_closing_the_last_public_series_opens_nothing_even_with_a_full_disk(server, monkeypatch):
    fill(server)
    path = server.folder / "server.toml"
    path.write_text((closed := path.read_text()).replace('"Old town"', '"Old town", public = true'))
    server.upkeep()
    client = web_app(server).test_client()
    assert status(client, None, "/series/1") == 200
    path.write_text(closed.replace('"Old town"', '"Old town"}, {node = "pi-02", public = true'))
    with monkeypatch.context() as patch:
        patch.setattr(Names, "label", Mock(side_effect=Unavailable("the disk is full")))
        server.ingest.upkeep.run()
        assert status(client, None, "/series/1") == 503
    server.upkeep()
    assert status(client, None, "/series/1") == 401
    path.write_text(closed)
    server.restart()
    assert status(web_app(server).test_client(), None, "/nodes") == 401


def test_names_cannot_be_tried_faster_than_passwords(server):
    add(server, "ada")
    client = web_app(server).test_client()
    assert [status(client, (f"name {n}", "same")) for n in range(11)] == [401] * 10 + [429]


def test_a_restore_keeps_accounts_and_removals(server, tmp_path, caplog):
    def users(folder):
        return sorted(accounts.load(folder).by_name)

    ada, _ = add(server, "ada"), add(server, "bo")
    backup(server.folder, file := tmp_path / "backup")
    say(server, "user", "remove", "bo")
    add(server, "cy")
    server.stop()
    assert not restore(server.folder, file).users_from_backup
    assert users(server.folder) == ["ada", "cy"]
    restore(server.folder, file, after_theft=True)
    assert users(server.folder) == ["ada"] and "'cy' was added after" in caplog.text
    server.restart()
    assert status(web_app(server).test_client(), ada) == 200

    restore(elsewhere := tmp_path / "new", file, "sqlite")
    assert users(elsewhere) == ["ada", "bo"] and "removed since: ada, bo." in caplog.text
    backup(server.folder, file)
    restore(elsewhere, file)
    assert users(elsewhere) == ["ada"]


def _reset_ids(server, settings):
    """The service swaps the ids of two sensors. Gives the names of what the public then finds."""
    server.configure(settings)
    node = server.enrol("pi")
    for source, air, meter in ("s", "1", "2"), ("s#2", "2", "1"):
        for id, name in (air, "Air"), (meter, "Meter"):
            for own, end in (id, ""), (f"{id}/max", " (max)"):
                node.capture(described(own, name=name + end), reading(1, series=own), source=source)
        node.drain()
        server.upkeep()
    return _public_names(server)


def _public_names(server):
    found = web_app(server).test_client().get("/v1.1/Datastreams").json["value"]
    return sorted(each["name"] for each in found)


def test_a_public_id_does_not_open_the_sensor_that_a_reset_hands_it_to(server):
    assert _reset_ids(server, 'series = [{source = "s", series = 1, public = true}]') == []
    path, anew = server.folder / "server.toml", '{source = "s#2", series = 2, public = true}'
    path.write_text(path.read_text().replace("public = true}", f"public = true}}, {anew}"))
    server.upkeep()
    assert _public_names(server) == ["Air", "Air", "Air (max)", "Air (max)"]


def test_a_district_does_not_get_the_sensor_that_a_reset_hands_an_id_to(server):
    _reset_ids(server, 'series = [{series = 1, district = "Harbour"}]')
    assert server.db.value("SELECT max(name) FROM series WHERE district = 'Harbour'") == "Air"


@pytest.mark.parametrize(
    "opened", ["web.public_api = true\nseries = [", "series = [{public = true},"]
)
def test_a_private_sensor_stays_private_under_the_id_that_a_reset_gives_it(server, opened):
    found = _reset_ids(server, opened + "{series = 2, public = false}]")
    assert not [name for name in found if "Meter" in name]
    node = server.nodes[0]
    node.capture(reading(1, series="7"), reading(1, series="8"), source="s#3")
    node.drain()
    assert _public_names(server) == found  # until their names come
    node.capture(described("7", name="Meter"), described("8", name="Rain"), source="s#3")
    node.drain()
    assert _public_names(server) == sorted([*found, "Rain"])


def test_moving_damaged_accounts_away_opens_nothing(server):
    (path := server.folder / accounts.FILE).write_text("")
    client = web_app(server).test_client()
    assert status(client) == 503
    path.unlink()
    assert status(client) == 401


def test_a_list_links_to_no_node_that_the_account_may_not_open(server):
    server.configure('series = [{series = "1", district = "Quay"}]')
    for name, ids in ("own", "1"), ("shared", "12"):
        node = server.enrol(name)
        node.capture(*(reading(int(id), 5, series=id) for id in ids))
        node.drain()
    server.upkeep()
    client, login = web_app(server).test_client(), add(server, "bo", "--district", "Quay")
    page = client.get("/series", auth=login).text
    assert "shared" in page and re.findall(r'href="./nodes/(\w+)"', page) == ["own"]
    assert [status(client, login, f"/nodes/{name}") for name in ("own", "shared")] == [200, 404]


def test_the_public_sees_why_a_reading_is_marked_but_not_on_which_node(server):
    server.configure('series = [{series = "open", public = true}]')
    node = server.enrol("secret-node")
    node.capture(*(reading(n, n, 1_700_000_000 + n, id) for id in ("open", "shut") for n in (1, 2)))
    node.drain()
    mark(server, "secret-node", 1_700_000_002, None, "Wasps", "--series", "open")
    mark(server, "secret-node", 0, None, "secret reason", "--series", "shut")
    work_out(server)
    client = web_app(server).test_client()
    page = client.get("/series/1?last=all").text
    assert page.count("Wasps") == 2  # beside the reading, and in the list of marks
    for path in "/series/1?last=all", "/series/1/readings.csv?last=all", "/v1.1/Observations":
        text = client.get(path).text
        assert "Wasps" in text and "secret" not in text
