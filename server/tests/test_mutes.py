"""A mute silences notices and Grafana's alerts, hides nothing, and always ends."""

import json
import logging
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity_core.errors import PqcityError
from pqcity_server.publish.grafana.alerts import ALERTS
from pqcity_server.query import mutes, watch
from pqcity_server.store import hearing
from support.notices import Operator
from support.targets import Hook
from support.web import HOSTILE, always_fresh, parts, text_of, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
HOUR = 3600


def say(server, *words):
    done = CliRunner().invoke(commands, [*words, "--dir", server.folder], catch_exceptions=False)
    logging.disable(logging.NOTSET)
    return json.loads(done.stdout) if "--json" in words else done.output


def mute(server, *selection, length="4h", reason="New inlet"):
    return say(server, "mute", *selection, "--for", length, "--reason", reason)


def firing(server):
    (alert,) = (each for each in ALERTS if each.title == "Beyond a limit")
    return sorted((node, series) for node, _, series, *_ in server.db.rows(alert.sql))


@pytest.fixture
def operator(server):
    server.configure('series = [{high = 100}, {node = "a", district = "North"}]')
    with closing(Hook()) as hook:
        operator = Operator(server, hook)
        operator.a, operator.b = server.enrol("a"), server.enrol("b")
        for node in operator.a, operator.b:
            for series in "12":
                operator.measure(node, 5, series=series)
        assert operator.wait() == []
        yield operator


def told(operator):
    lines = (line for notice in operator.wait(4, steps=4) for line in notice.splitlines())
    return sorted(line.partition("UTC  ")[2] for line in lines if "limit" in line)


def test_what_still_holds_is_told_when_it_ends_and_what_came_and_went_is_not(server, operator):
    mute(server, "--node", "a", length="90s")
    operator.measure(operator.a, 150)
    operator.measure(operator.a, 160, 5, series="2")
    operator.measure(operator.b, 170)
    assert told(operator) == ["Series 1 of b: 170 is above its high limit of 100."]
    assert firing(server) == [("b", "1")]
    server.restart()
    operator.restart()
    assert told(operator) == []
    server.listen_for(90)
    assert told(operator) == ["Series 1 of a: 150 is above its high limit of 100."]
    assert firing(server) == [("a", "1"), ("b", "1")] and server.count("mute_target") == 0


def test_an_alarm_from_before_is_told_how_it_stands_when_the_mute_is_lifted(server, operator):
    for series in "12":
        operator.measure(operator.a, 150, series=series)
    assert len(told(operator)) == 2
    mute(server, "--district", "north")
    operator.measure(operator.a, 5)
    assert told(operator) == [] and firing(server) == []
    assert say(server, "mute", "--undo", "--node", "a") == "Lifted mute 1: district north.\n"
    assert told(operator) == [
        "Series 1 of a: 5 is back within its high limit of 100.",
        "Series 2 of a: 150 is above its high limit of 100.",
    ]
    assert told(operator) == [] and say(server, "mute") == "None.\n"


def test_a_mute_of_series_spares_their_node_and_its_other_series(server, operator):
    mute(server, "--node", "a", "--series", "1")
    for series in "12":
        operator.measure(operator.a, 150, series=series)
    server.db.change("UPDATE node SET refusal = 'no', refused_at = ?", time.time())

    def muted(found):
        return {(each.kind, each.series) for each in found if each.muted}

    assert muted(server.watch()) == {("limit", "1")}
    mute(server, "--node", "a")
    hearing.note_stop(server.db, time.time())
    unwatched = watch.current(server.db, server.folder, time.time())
    assert muted(unwatched) == {("limit", "1"), ("limit", "2"), ("pair", None)}
    say(server, "mute", "--undo", "--id", "2")
    assert muted(server.watch()) == {("limit", "1")}


def test_pages_and_status_show_what_is_muted(server, operator):
    client = web_app(server).test_client()
    assert "All is well" in client.get("/").text
    mute(server, "--node", "a", reason=HOSTILE)
    operator.measure(operator.a, 150)
    server.watch()
    page = client.get("/").text
    assert "All is well" not in page and "Alarms are muted" in page and "<script>" not in page
    assert "150 is above" in parts(client, "/", "section", "muted")[0]
    for path in "/", "/nodes/a", "/series/1":
        assert f"muted node a {HOSTILE} until" in parts(client, path, "section", "muted")[0]
    assert parts(client, "/nodes/b", "section", "muted") == []
    assert 'pqcity_muted_troubles{about="series",kind="limit"} 1' in client.get("/metrics").text
    assert HOSTILE in say(server, "status") and "muted" in say(server, "troubles")
    (listed,) = say(server, "mute", "--json")
    assert say(server, "status", "--json")["mutes"] == [listed]
    assert listed["until"] == pytest.approx(time.time() + 4 * HOUR, abs=300)


@pytest.mark.parametrize("error", [-10 * 365 * 24 * HOUR, -2 * HOUR])
def test_a_clock_that_is_put_back_does_not_lengthen_it(server, operator, error):
    mute(server, "--node", "a")
    server.clocks.error = error
    server.listen_for(4 * HOUR - 600)
    assert len(mutes.current(server.db, server.authority.clock.now())) == 1
    server.clocks.error -= HOUR
    server.listen_for(700)
    assert server.count("mute") == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--for 4h --reason x", "A mute needs"),
        ("--node a --for 4h", "A mute needs"),
        ("--node a --for 4m --reason x", "like 90min"),
        ("--node a --for 99w --reason x", "up to 366 days"),
        ("--undo", "either --id"),
    ],
)
def test_a_mistake_is_named_and_mutes_nothing(server, words, message):
    server.enrol("a")
    assert message in say(server, "mute", *words.split()) and server.count("mute") == 0


def test_a_mistyped_name_or_id_is_refused(server):
    with pytest.raises(PqcityError, match="no node 'c'"):
        mute(server, "--node", "c")
    with pytest.raises(PqcityError, match="no such mute"):
        say(server, "mute", "--undo", "--id", "7")
