"""The web port and the exports give on PostgreSQL what they give on SQLite."""

import io
import re
from contextlib import closing

import pytest

from pqcity_server.config.selection import Selection
from pqcity_server.publish import export
from pqcity_server.publish.web.pages import history, series
from pqcity_server.query import slices
from support.postgres import Postgres
from support.simulator import Server
from support.web import START, fill, hourly, text_of, web_app

pytestmark = pytest.mark.optional

QUERIES = [
    "Things?$count=true&$expand=Locations,HistoricalLocations,Datastreams/Sensor",
    "Datastreams?$orderby=properties/district desc,description&$top=2",
    "Datastreams?$filter=name ne '100%25?' and id lt 1e999&$expand=Observations($top=2)",
    "ObservedProperties?$filter=name eq 'Noise' or id eq 999999999999999999",
    "Observations?$count=true&$top=70&$expand=Datastream($select=name)",
    "Observations?$orderby=id desc&$filter=not (result gt 3) and id gt 0.5",
    "Observations?$orderby=result desc&$top=90&$skip=3",
    "Observations?$filter=Datastream/name eq 'Ring road' or result eq true",
    "Observations?$filter=Datastream/id eq 999999999999999999 or Datastream/id eq 3",
    "Observations?$filter=phenomenonTime ge 2023-11-15T00:00:00Z and phenomenonTime lt now()",
    "Datastreams(1)/Observations?$orderby=phenomenonTime desc&$top=40",
    "Datastreams(2)/Observations?$orderby=id&$top=40",
    "Observations(65540)/Datastream/Thing",
]


@pytest.fixture(scope="module")
def postgres():
    with closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture(scope="module")
def stores(postgres, tmp_path_factory):
    with (
        closing(Server(tmp_path_factory.mktemp("sqlite"))) as one,
        closing(Server(tmp_path_factory.mktemp("postgres"), database=postgres.url())) as other,
    ):
        fill(one), fill(other)
        yield one, other


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE", 17)


@pytest.mark.parametrize("query", QUERIES)
def test_the_api(stores, query):
    def pages(server):
        client, link = web_app(server).test_client(), f"/v1.1/{query}"
        while link:
            response = client.get(link)
            assert response.status_code == 200 and response.json != {"value": []}
            yield response.text
            link = response.json.get("@iot.nextLink")

    assert list(pages(stores[0])) == list(pages(stores[1]))


@pytest.mark.parametrize("format", ["csv", "jsonl", *export.LOGS])
@pytest.mark.parametrize("chosen", [{}, {"node": ("pi-02",)}, {"since": START + 9.5, "until": 4e9}])
def test_the_exports(stores, format, chosen):
    def text(server):
        export.write(server.db, out := io.StringIO(), format, Selection(**chosen))
        varying = r",\d+" if format in export.LOGS else r"20(?!23)\d\d-[\d:.T-]+Z"
        return re.sub(varying, "", out.getvalue())

    assert text(stores[0]).count("\n") > 1
    assert text(stores[0]) == text(stores[1])


def test_the_page_and_the_metrics(postgres, tmp_path):
    with closing(Server(tmp_path, database=postgres.url())) as server:
        node, _ = fill(server)
        hourly(node, "river", range(30), "River")
        server.exchange(b"noise")
        server.upkeep()
        client = web_app(server).test_client()
        page, metrics = client.get("/").text, client.get("/metrics").text
        assert "(unknown)" in client.get("/refusals").text
    assert (page.count("<article"), page.count('class="cost"')) == (4, 2)
    assert all(words in page for words in ("3 silent", "wrong times"))
    assert 'pqcity_readings_total{kem="X-Wing",signature="ML-DSA-65"} 280.0' in metrics


@pytest.mark.parametrize(
    "path",
    [
        *("/nodes", "/nodes/pi-01", "/series", "/districts", "/refusals", "/algorithms"),
        *("/series/1", "/series/2?last=all", "/series/3", "/series/1/readings.csv"),
        "/series/2?from=2023-11-15&to=2023-11-16&before=1700050000.5_0",
    ],
)
@pytest.mark.parametrize(("points", "raw"), [(600, 200), (20, 200), (20, 1)])
def test_the_other_pages(stores, path, points, raw, monkeypatch):
    monkeypatch.setattr(series, "POINTS", points)
    monkeypatch.setattr(history, "RAW_READINGS", raw)

    def shown(server):
        with web_app(server).test_client().get(path) as answer:
            assert answer.status_code == 200
            drawn = re.findall(r' d="M[^"]*', answer.text)
            return drawn, re.sub(
                r"just now|\d[\d.,]*(\s(seconds?|minutes) ago|\s[mµ]s)?", "", text_of(answer.text)
            )

    (drawn, text), (other_drawn, other_text) = map(shown, stores)
    assert set(text.split()) == set(other_text.split())
    assert drawn == other_drawn or "nodes" in path
