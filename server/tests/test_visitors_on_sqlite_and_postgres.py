"""Each kind of visitor asks everything, and finds nothing that they may not see.

Two things are checked. No answer holds a word of a series or node that is hidden from the visitor.
And no answer changes by a byte when hidden series, readings and troubles are added, so neither a
count, a search nor the kind of a refusal tells of them.
"""

import json
import re
import time

import pytest
from msgspec import structs

from pqcity_core.protocol.records import Kind, Record
from pqcity_core.tabular import timestamp
from pqcity_server import store
from pqcity_server.config.web import WebConfig
from pqcity_server.control import users
from pqcity_server.publish.web.pages.site import Site
from pqcity_server.query import restricted
from pqcity_server.query.watch import limits
from support.grafana import DIALECTS, postgres_for_a_module, store_on
from support.overlays import mark, say, work_out
from support.town import beat
from support.walk import addresses, walk
from support.web import described, web_app

pytestmark = pytest.mark.system
postgres = pytest.fixture(scope="module")(postgres_for_a_module)

# Each word that starts with "zq" belongs to the series or node that follows it in the word.
SETTINGS = """
node = [
    {match = "zqnorth*", district = "North", label = "zqnorthlabel"},
    {match = "zqmixed*", district = "North", label = "zqmixedlabel"},
    {match = "zqsouth*", district = "zqsouthdistrict", label = "zqsouthlabel"},
]
series = [
    {high = 1},
    {series = "zqopen*", public = true},
    {series = "zqclosedid", public = false},
    {series = "zqastray*", district = "zqsouthdistrict", public = false},
    {series = "zqformer*", district = "zqsouthdistrict", public = false},
    {series = "zqopenid", continues = "zqformerid"},
    {node = "zqsouth*", public = false},
]
limit = [{property = "NO2", mean = "1h", high = 1}]
forward = [{type = "webhook", url = "http://127.0.0.1:9/", name = "zqservertarget"}]
"""
WEB = WebConfig(password="shared", proxies=("127.0.0.1",), user_header="X-User")
PASSWORD = "a long phrase"
WORDS = "zq", "zqclosedname", "zqsouthnode", "zqfarplace"
QUERIES = [
    *(f"q={word}" for word in ("zq", "zqclosedname", "zqsouthlabel", "past+a+limit")),
    "node=*&source=*&series=*&name=*&district=*&last=all",
    "node=zqsouthnode",
    "district=zqsouthdistrict",
    "series=zqplainid",
    "show=trouble&measure=all&add=zq",
    "id=1,2,3,4,5,6,7,8&at=1,2,3,4,5,6,7,8",
    "at=2&last=all",
    "at=3&last=all",
]
NODES = ["zqnorthnode", "zqmixednode", "zqsouthnode"]
EVERYTHING = {
    *("open", "plain", "closed", "astray", "former", "beside", "far"),
    *("north", "mixed", "south", "server"),
}
# How each asks, the last stage of the city's growth that is hidden from it, and what it may see.
# An account sees the name of a node that sends one of its series, but not that node's state.
IN_NORTH = {"open", "plain", "closed", "beside", "north", "mixed"}
VISITORS = {
    "an account of a district": ({"auth": ("nora", PASSWORD)}, 1, IN_NORTH),
    "the same, named by a proxy": ({"headers": {"X-User": "Nora"}}, 1, IN_NORTH),
    "the public, with public_api": ({}, 2, {"open", "plain", "beside"}),
    "the public": ({}, 3, {"open"}),
    "a removed account": ({"auth": ("gone", PASSWORD)}, 3, set()),
    "a name from no proxy": (
        {"headers": {"X-User": "boss"}, "environ_base": {"REMOTE_ADDR": "192.0.2.1"}},
        3,
        {"open"},
    ),
}
# They are one of the others once they are in, so a few addresses of each route will do.
BRIEFLY = "the same, named by a proxy", "a removed account", "a name from no proxy"


class City:
    def __init__(self, server):
        self.server, self.now, self.nodes = server, time.time(), {}
        server.configure(SETTINGS)
        for name, districts in ("nora", ["north"]), ("boss", []), ("gone", []):
            users.add(server.folder, name, PASSWORD, districts)
        users.remove(server.folder, "gone")
        self.send("mixed", "former", hours=range(6, 9))
        self.send("mixed", "open")
        self.send("mixed", "astray")
        self.send("north", "beside")
        self.settle()

    def grow(self, stage):
        """Each stage is hidden from fewer visitors than the one before."""
        if stage == 1:
            self.send("south", "far")
            self.send("mixed", "astray", hours=[0, 5])
            self.send("mixed", "former", hours=[0, 2, 2.0001, 10])  # also where its successor is
            for name in ("south", "mixed"):
                beat(self.nodes[name], lost=37, source_errors={"s": "zqserver error"})
                self.server.handle([self.nodes[name].seal(self.reading("x", 0))[0][:-1] + b"?"])
            mark(self.server, "zqsouthnode", self.now - 8000, self.now, "zqfar mark")
            flags = "--series", "zqastrayid", "--since", "2h", "--until", "1h", "--invalid"
            say(self.server, "mark", "--node", "zqmixednode", *flags, "--reason", "zqastray mark")
            say(self.server, "mute", "--node", "zqsouthnode", "--for", "1h", "--reason", "zqfar")
        elif stage == 2:
            self.send("north", "closed")
            self.send("north", "closed", statistic="max")
        else:
            self.send("north", "plain")
        self.settle()

    def send(self, node, series, hours=range(1, 4), statistic=None):
        if node not in self.nodes:
            self.nodes[node] = self.server.enrol(f"zq{node}node")
        id, name = f"zq{series}id", f"zq{series}name"
        if statistic:
            id, name = f"{id}/{statistic}", f"{name} ({statistic})"
        place = {"latitude": 48 + len(series) / 10, "longitude": 9.1}
        self.nodes[node].capture(
            described(id, name=name, property="NO2", unit="ppb", **place),
            *(self.reading(series, hour, id) for hour in hours),
            source=f"zq{node}source",
        )
        self.nodes[node].drain()

    def reading(self, series, hours_ago, id="x"):
        place = {"type": "Point", "coordinates": [9 + hours_ago / 100, 48]}
        body = {
            "@iot.id": f"zq{series}{hours_ago}",
            "phenomenonTime": timestamp(int(self.now) - hours_ago * 3600),
            "result": 10 * len(series) + hours_ago,
            "FeatureOfInterest": {"name": f"zq{series}place", "feature": place},
        }
        return Record(Kind.READING, id, json.dumps(body).encode())

    def settle(self):
        work_out(self.server)
        for _ in range(2):  # a new watcher looks at everything at once
            self.server.watch()
            self.server.watcher.close()
            self.server.watcher = None
        assert not self.server.authority.config_error

    def ask(self, visitor, only=""):
        """The clock stands still meanwhile, so that answers can be compared."""
        how = VISITORS[visitor][0] if visitor in VISITORS else {"auth": (visitor, PASSWORD)}
        web = structs.replace(WEB, public_api="public_api" in visitor)
        settings = structs.replace(self.server.authority.config, web=web)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: self.now + 120)
            self.server.db.change("UPDATE watcher SET running = ?, looked = ?", *[time.time()] * 2)
            proved = lambda node, selection, *_: f"{node} {selection}".encode()  # noqa: E731
            app = web_app(self.server, prove=proved, settings=settings)
            month = f"month={timestamp(self.now - 3600)[:7]}"
            queries = [f"{month}&{each}" for each in QUERIES]
            self.routes = addresses(app, [*range(1, 10)], NODES, WORDS, range(1, 14), queries)
            only = only or "/v1.1" * web.public_api  # elsewhere it is the public
            most = 3 if visitor in BRIEFLY else None
            paths = [each for own in self.routes.values() for each in own[:most]]
            paths = [each for each in paths if each.startswith(only)]
            return walk(app.test_client(use_cookies=False), paths, **how)


def owners(answers):
    """Whose words each answer holds, less the word that its own address gave."""
    pattern = rf"zq({'|'.join(EVERYTHING)})"
    return {
        path: set(re.findall(pattern, text)) - set(re.findall(pattern, path))
        for path, (_, text) in answers.items()
    }


def leaks(visitor, before, after):
    allowed = VISITORS[visitor][2]
    found = [f"{path} has {own - allowed}" for path, own in owners(after).items() if own - allowed]
    for path in before.keys() & after.keys():
        old, new = ({*each[path][1].splitlines(), each[path][0]} for each in (before, after))
        if before[path] != after[path]:
            found.append(f"{path} changed: {str(new ^ old)[:600]}")
    return sorted(found)


@pytest.fixture(params=DIALECTS)
def city(request, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SETTLE_SECONDS", 0)  # or an alarm would begin between two walks
    return City(store_on(request.param, tmp_path, request))


@pytest.mark.timeout(900)  # PostgreSQL plans each of its thousands of queries anew
def test_no_visitor_finds_what_they_may_not_see(city):
    before, after = {visitor: city.ask(visitor) for visitor in VISITORS}, {}
    for stage in 1, 2, 3:
        city.grow(stage)
        for visitor, (_, last_hidden, _) in VISITORS.items():
            if stage == last_hidden:
                after[visitor] = city.ask(visitor)
                found = leaks(visitor, before[visitor], after[visitor])
                assert not found, "\n".join([visitor, *found[:10]])

    # The walk is not blind: each finds their own series, and every route answers someone.
    for visitor, answers in after.items():
        seen = set().union(*owners(answers).values())
        assert seen == VISITORS[visitor][2] - {"closed", "plain"}, visitor
        assert not [path for path, (status, _) in answers.items() if status >= 500]
    whole = city.ask("boss")
    assert set().union(*owners(whole).values()) == EVERYTHING
    for endpoint, paths in city.routes.items():
        assert min(whole[path][0] for path in paths) < 400, endpoint


def _forget_a_table(patch):
    for name in "series", "series_info":
        patch.setitem(restricted._PUBLIC_ROWS, name, "1 = 1")


def _count_every_reading(patch):
    """A route that gives away one number, and no word."""
    register = Site.__init__

    def with_route(site, server, connect, survey):
        register(site, server, connect, survey)
        render = site.render
        with store.open_store(server.folder, read_only=True) as db:
            count = db.value("SELECT count(*) FROM reading")
        site.render = lambda *given, **named: f"{render(*given, **named)}{count}"

    patch.setattr(Site, "__init__", with_route)


def _name_the_nodes(patch):
    patch.setattr(restricted, "_NAME_NODES", ())


@pytest.mark.parametrize("city", ["sqlite"], indirect=True)
@pytest.mark.parametrize("fault", [_forget_a_table, _count_every_reading, _name_the_nodes])
def test_the_walk_finds_a_leak(city, fault, monkeypatch, request):
    request.addfinalizer(restricted._clause.cache_clear)
    restricted._clause.cache_clear()
    fault(monkeypatch)
    before = city.ask("the public", "/series/")
    city.grow(1)
    assert leaks("the public", before, city.ask("the public", "/series/"))
