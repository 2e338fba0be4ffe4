"""A city with every kind of trouble gets the same answer from each outlet."""

import json
import logging
import re
import time
from collections import Counter
from contextlib import closing

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from pqcity.server import server as commands
from pqcity_core.machine import free_ports
from pqcity_core.protocol.frames import Reason
from pqcity_server.publish.web.pages import front
from pqcity_server.query import troubles
from pqcity_server.query.kinds import KINDS
from pqcity_server.query.server import HUNG_BROKER
from pqcity_server.query.watch import server as rules
from pqcity_server.store import cursors, hearing, reports, updates
from support.city import prepend
from support.grafana import Grafana
from support.manual import ROOT
from support.notices import Operator
from support.simulator import Server, reading
from support.targets import Hook, forward
from support.town import beat
from support.web import always_fresh, described, parts, web_app, written  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
HOUR, DAY = 3600, 86400
# These cannot hold beside the others: the first two stop the watcher, the notices must work to be
# compared, the server has one fault at a time, and its wrong clock would excuse the nodes'.
STAGED_ELSEWHERE = {
    ("server", kind) for kind in ("stopped", "database", "notices", "ingest", "clock")
}
REPORTED = {"snapshot", "barred", "policy", "rollout", "release", "address"}


def stage(server):
    """Returns once the watcher has stored it all."""
    db, now = server.db, time.time()
    server.configure('series = [{node = "river", high = 100, low = 0}]')
    server.configure(
        'limit = [{series = "up", mean = "1h", high = 120, allowed = 0},'
        ' {series = "down", mean = "day", low = 0, unit = "m"}]'
    )
    server.configure(forward(type="webhook", url="http://127.0.0.1:9/", name="portal"))
    nodes = {name: server.enrol(name) for name in ("river", "sick", "quiet", "odd", "stolen")}
    nodes["river"].capture(
        described("up", name="Weir", unit="cm"),
        *(reading(n, 150, now - 10 - 60 * n, "up") for n in range(180)),
        reading(2, -3, now - 20, "down"),
        *(reading(n, 5, now - 2 * HOUR - 60 * n, "stopped") for n in range(9)),
        *(
            reading(n, 50 if n < 16 else 10 + n * 7 % 23, now - 1800 * n, "stuck")
            for n in range(140)
        ),
        written("undated", 1, "yesterday", 4),
    )
    for node in nodes.values():
        beat(node)
    errors = {"node.toml": "unknown key", "air": "no answer"}
    for backlog in 900, 950:
        figures = {"lost": 2, "quarantined": 1, "disk_free": 1000, "clock": now + HOUR}
        beat(nodes["sick"], backlog=backlog, source_errors=errors, **figures)
        server.watch()
    db.change("UPDATE node SET active_since = ?", now - DAY)
    db.change("UPDATE node SET last_seen = ? WHERE name = 'quiet'", now - 2 * HOUR)
    db.change("UPDATE node SET refusal = 'no', refused_at = ? WHERE name = 'odd'", now)
    server.revoke("stolen")
    for node, reason in [
        ("stolen", Reason.REVOKED),
        ("odd", Reason.CLONED),
        ("odd", Reason.OVER_QUOTA),
        ("odd", Reason.BAD_SIGNATURE),
        (None, Reason.MALFORMED),
    ]:
        server.ingest.writer.refusals.count(node, reason)
    db.change("UPDATE batch SET time = time - 700")
    db.change("UPDATE forward SET missed = 3")
    cursors.note_error(db, "portal", "HTTP 503")
    db.set("last_backup", str(now - 9 * DAY))
    for task in "audit", "backup":
        db.note_task(task, now, False, "Oops.")
    server.configure("coap_port = 5683")
    prepend(server.folder / "server.toml", "retension_days = 3")
    server.upkeep()
    for kind in REPORTED:
        reports.report(db, kind, f"A part reports: {kind}.", now)
    odd = db.value("SELECT id FROM node WHERE name = 'odd'")
    db.insert("node_settings", [(odd, "refused", "too odd", now)])
    updates.set_places(db, {odd: updates.Place("2.1.0", "refused", "It is not signed.")})
    server.fault = HUNG_BROKER
    server.clocks.passed += 12
    server.watch()


@pytest.fixture(scope="module")
def city(tmp_path_factory, new_database):
    ports = dict(zip(("http_port", "mqtt_port", "web_port"), free_ports(3), strict=True))
    with (
        closing(
            Server(tmp_path_factory.mktemp("city"), database=new_database(), **ports)
        ) as server,
        closing(Hook()) as hook,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(rules, "LOW_DISK_BYTES", 10**18)
        patch.setattr(rules, "TYPING_SECONDS", 0)
        server.operator = Operator(server, hook)
        stage(server)
        # From here on no rule finds anything, so an outlet can only show what is stored.
        patch.setattr(hearing.Watcher, "is_watching", lambda *_: True)
        patch.setattr(rules, "find", None)
        patch.setattr(front, "ALIKE", 100)
        server.stored = [each for each in troubles.stored(server.db) if each.id]
        yield server
    logging.disable(logging.NOTSET)


@pytest.fixture(autouse=True)
def watched(city):
    hearing.note_running(city.db, time.time())


def say(city, *words):
    done = CliRunner().invoke(commands, [*words, "--dir", city.folder])
    return json.loads(done.stdout) if "--json" in words else done.stdout


def facts(found):
    dicts = (each if isinstance(each, dict) else vars_of(each) for each in found)
    return sorted((each["kind"].split()[0], each["cause"], each["since"]) for each in dicts)


def vars_of(trouble):
    return {name: getattr(trouble, name) for name in ("kind", "cause", "since")}


def about(city, what):
    return [each for each in city.stored if each.about == what]


def test_the_city_has_every_kind_and_the_manual_lists_each(city):
    assert {(each.about, each.kind) for each in city.stored} == KINDS.keys() - STAGED_ELSEWHERE
    assert all(each.alarm for each in city.stored)
    listed = set()
    for section in (ROOT / "docs" / "troubles.md").read_text().split("\n## Of ")[1:]:
        whose = section.split()[1]
        for cell in re.findall(r"^\| (`.*?) \|", section.split("\n## ")[0], re.M):
            listed |= {(whose, kind) for kind in re.findall("`(.*?)`", cell)}
    assert listed == KINDS.keys()


def test_the_commands_json(city):
    assert facts(say(city, "troubles", "--json")) == facts(city.stored)
    status, nodes = say(city, "status", "--json"), say(city, "nodes", "--trouble", "--json")
    assert facts(status["troubles"]) == facts(about(city, "server"))
    assert facts(t for node in nodes for t in node["troubles"]) == facts(about(city, "node"))
    assert status["nodes_in_trouble"] == {node["node"]: node["cause"] for node in nodes}
    series = say(city, "series", "--json")
    assert facts(t for each in series for t in each["troubles"]) == facts(about(city, "series"))


def test_the_commands_text(city):
    everything, status, doctor = (say(city, word) for word in ("troubles", "status", "doctor"))
    assert len(everything.splitlines()) == 1 + len(city.stored)
    for each in city.stored:
        own = say(city, "series") if each.series_id else each.node and say(city, "nodes", each.node)
        assert each.cause in everything and each.cause in (own or status)
    assert all(each.cause in status for each in about(city, "series"))
    # The doctor tests these two afresh.
    assert {t.kind for t in about(city, "server") if t.cause not in doctor} <= {
        "broker",
        "settings",
    }
    assert "4 nodes in trouble" in doctor and "5 series in trouble" in doctor


def test_the_pages(city):
    def plain(text):
        return re.sub(r"[`\s]", "", text)

    client = web_app(city).test_client()
    lines = parts(client, "/", "li")[: len(city.stored)]
    assert f"{len(city.stored)} things need attention" in client.get("/").text
    for line, each in zip(lines, city.stored, strict=True):
        assert line.startswith(each.label) and plain(each.cause) in plain(line)
        assert time.strftime("%H:%M", time.gmtime(each.since)) in line.rpartition("since")[2]
        if each.node:
            own = f"/series/{each.series_id}" if each.series_id else f"/nodes/{each.node}"
            assert plain(each.cause) in plain(parts(client, own, "section", "troubles")[0])
    for what, path in ("node", "nodes"), ("series", "series"):
        for kind in {each.kind for each in about(city, what)}:
            whose = {(t.node, t.series_id) for t in about(city, what) if t.kind == kind}
            assert len(parts(client, f"/{path}?show=trouble:{kind}")) == len(whose)


def test_the_metrics(city):
    text = web_app(city).test_client().get("/metrics").text
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    counts = {(s.labels["about"], s.labels["kind"]): s.value for s in samples["pqcity_troubles"]}
    assert +Counter(counts) == Counter((each.about, each.kind) for each in city.stored)
    for name, query in [
        ("nodes", "SELECT state, count(*) FROM nodes GROUP BY 1"),
        ("series", "SELECT series_state, count(*) FROM series_status GROUP BY 1"),
    ]:
        states = {s.labels["state"]: s.value for s in samples[f"pqcity_{name}"] if s.value}
        assert states == dict(city.db.rows(query))


def test_the_notices(city):
    for _ in range(2):
        for chore in city.operator.notifier.chores:
            chore()
        city.clocks.passed += 11
    (notice,) = (json.loads(body)["message"] for body in city.operator.hook.taken)
    assert sorted(notice.splitlines()) == sorted(
        f"{time.strftime('%Y-%m-%d %H:%M', time.gmtime(t.since))} UTC  {t.whose}: {t.cause}"
        for t in city.stored
    )


def test_grafana(city):
    def execute(sql):
        cursor = connection.execute(sql)
        return [column[0] for column in cursor.description], cursor.fetchall()

    connection = getattr(city.db, "connection", None) or city.db._connection
    grafana = Grafana(city.db.dialect.name, execute)
    view, firing = grafana.view(), grafana.firing()
    holding = [(r["Trouble"], r["Cause"], r["Since"]) for r in view["Troubles"] if not r["Ended"]]
    assert sorted(holding) == [(kind, cause, at * 1000) for kind, cause, at in facts(city.stored)]
    assert sum(map(len, firing.values())) == len(city.stored)
    assert firing["Beyond a limit"] == {
        (t.node, t.source, t.series, t.subject)
        for t in city.stored
        if t.kind in ("limit", "exceedance")
    }
    assert {(row["State"], row["Value"], row["Limit"]) for row in view["Beyond a limit"]} == {
        ("high", 150, 100),
        ("low", -3, 0),
        ("1h high 120", 150, None),
    }
    assert [row["Series"] for row in view["Silent series"]] == ["test stopped"]
    assert firing["Silent node"] == {("quiet",)} and ("broker", "") in firing["The server"]
